#include "daemon/base/bounded_log.h"
#include "daemon/base/secrets.h"
#include "daemon/inputs/names_in_tools.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

using namespace std::string_literals;
using testing::Not;

TEST(NamesInScript, CountAsWholeWordsOrByTheirFixedPart) {
  const Strings names =
      Words("FLAGS SITE_FLAGS MY_OPT CXX_EXTRA RANK LOCAL_RANK BASH_FUNC_module%%");
  EXPECT_THAT(NamesInScript("g++ ${SITE_FLAGS} $RANK", names), ElementsAre("RANK", "SITE_FLAGS"));
  EXPECT_THAT(NamesInScript("for v in ${!MY_@}; do :; done", names), ElementsAre("MY_OPT"));
  EXPECT_THAT(NamesInScript("eval x=\\$${language}_EXTRA ${a}_RANK", names),
              ElementsAre("CXX_EXTRA"));
  EXPECT_THAT(NamesInScript("module load gcc", names), ElementsAre("BASH_FUNC_module%%"));
}

TEST(NamesInProgram, LeaveOutTheJobsAndWordsThatALargeProgramHasByChance) {
  const Strings names = Words("SITE_FLAGS GNUTARGET CFLAGS LR RANK SLURM_JOB_ID HOME");
  const std::string data = "\0MY_SITE_FLAGS\0GNUTARGET\0CFLAGS\0LR\0RANK\0SLURM_JOB_ID\0HOME\0"s;
  EXPECT_THAT(NamesInProgram(data, ProgramKind::kOfWrapper, names),
              ElementsAre("CFLAGS", "GNUTARGET", "HOME", "LR", "SITE_FLAGS"));
  EXPECT_THAT(NamesInProgram(data + std::string(2 << 20, 'x'), ProgramKind::kOfWrapper, names),
              ElementsAre("CFLAGS", "GNUTARGET", "SITE_FLAGS"));
  EXPECT_THAT(NamesInProgram(data, ProgramKind::kOfToolchain, names),
              ElementsAre("GNUTARGET", "SITE_FLAGS"));
  EXPECT_THAT(NamesInProgram("asGoSITE_FLAGSstoresCFLAGSLR", ProgramKind::kUnseparated, names),
              ElementsAre("CFLAGS", "SITE_FLAGS"));
  EXPECT_THAT(NamesInProgram("Z\x02LRNZ\x07xCFLAGS", ProgramKind::kOfPython, names),
              ElementsAre("LR"));
}

TEST(NamesInTool, FindsWhatTheManualsOfRealToolsName) {
  const Strings names = Words("GCC_COMPARE_DEBUG LDEMULATION WANDB_RUN_ID SEED");
  EXPECT_THAT(Must(NamesInTool("/usr/bin/g++", names)), ElementsAre("GCC_COMPARE_DEBUG"));
  EXPECT_THAT(Must(NamesInTool("/usr/bin/ld", names)), ElementsAre("LDEMULATION"));
}

TEST(BoundedLog, KeepsAnErrorWhereverItStandsAndHoweverItArrives) {
  const std::string warning = "a.cc:1: warning: no error: here\n";
  for (const size_t place : {0, 10, 500, 990, 999}) {
    for (const size_t piece : {1, 7, 4096, 1 << 20}) {
      std::string text;
      for (size_t line = 0; line < 1000; ++line)
        text += line == place ? "a.cc:2: error: real\n  ^~~\n" : warning;
      BoundedLog log(4000);
      for (size_t at = 0; at < text.size(); at += piece) log.Add(text.substr(at, piece));
      EXPECT_THAT(log.Text(), HasSubstr("a.cc:2: error: real\n")) << place << " " << piece;
      EXPECT_LE(log.Text().size(), 4000);
    }
  }
  EXPECT_EQ(Excerpt(warning, 4000), warning);
  EXPECT_LE(Excerpt(std::string(100000, 'x'), 4000).size(), 4000);
}

TEST(Conceal, ScrubsAReportOfTheLastReleaseOnceAndForAll) {
  v1::BuildReport report;
  v1::CommandReport& command = *report.add_commands();
  command.add_fields("variable SPACK_X\ttwo hunter1");
  command.add_fields("variable CPATH\t/plain");
  command.add_fields("argument\t-DURL=https://u:hunter/2@host/x");
  command.set_command("c++ -DURL=https://u:hunter/2@host/x");
  command.set_output("note: the password is hunter/2");
  v1::Change& change = *report.add_changes();
  change.set_reason("environment");
  change.set_detail("SPACK_X=two hunter1 in place of SPACK_X=one hunter3");
  Conceal(report);
  const std::string once = report.SerializeAsString();
  EXPECT_THAT(once,
              testing::AllOf(Not(HasSubstr("hunter")), HasSubstr("@host/x"), HasSubstr("/plain")));
  EXPECT_EQ(change.detail(), "SPACK_X changed");
  Conceal(report);
  EXPECT_EQ(report.SerializeAsString(), once);
}

}  // namespace
}  // namespace opkiln

#include "client/rpc/drop_in.h"
#include "client/rpc/messages.h"
#include "common/config/config.h"
#include "common/config/settings.h"
#include "opkiln.pb.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

using testing::Key;
using testing::Pair;

TEST(Messages, ARequestIsWhatLibprotobufReads) {
  v1::BuildRequest request;
  ASSERT_TRUE(request.ParseFromString(EncodeRequest(
      {.op_file = "/op.toml",
       .alias = "alias",
       .alias_inputs = {"/a"},
       .gpus = {"sm_80", "sm_90"},
       .dry_run = true},
      {.environment = {{"PATH", "/bin"}}, .view = {1, 2, 3}, .job = "7", .gpu_report = ""})));
  EXPECT_EQ(request.op_file(), "/op.toml");
  EXPECT_EQ(request.environment().at("PATH"), "/bin");
  EXPECT_THAT(request.target().gpus(), ElementsAre("sm_80", "sm_90"));
  EXPECT_THAT(request.alias().inputs(), ElementsAre("/a"));
  EXPECT_EQ(request.caller().view().root_inode(), 3);
  EXPECT_TRUE(request.dry_run() && request.target().has_gpus_seen());
}

TEST(Messages, EventsAreWhatLibprotobufWrites) {
  v1::BuildEvent event;
  event.mutable_progress()->add_steps()->set_seconds(1.5);
  EXPECT_EQ(std::get<Progress>(DecodeEvent(event.SerializeAsString())).steps.at(0).seconds, 1.5);
  event.mutable_result()->set_outcome(v1::OUTCOME_JOINED);
  EXPECT_EQ(Must(std::get<Result<Answer>>(DecodeEvent(event.SerializeAsString()))).outcome,
            "joined");
  event.mutable_failure()->set_code(v1::Failure::CODE_OTHER_VIEW);
  EXPECT_EQ(std::get<Result<Answer>>(DecodeEvent(event.SerializeAsString())).error().code,
            Code::kOtherView);
  EXPECT_THAT(ErrorOf(std::get<Result<Answer>>(DecodeEvent("\x12\x7f"))), HasSubstr("cannot read"));
}

TEST(Environment, TheAllowListHasNoRankAndNoToken) {
  const Environment allowed = AllowedVariables({{"RANK", "3"},
                                                {"OMPI_COMM_WORLD_RANK", "3"},
                                                {"HF_TOKEN", "secret"},
                                                {"OMPI_CXX", "g++"},
                                                {"SITE_ROOT", "/s"},
                                                {"OPKILN_PASS_ENV", "A,SITE_*"}});
  EXPECT_THAT(allowed, ElementsAre(Key("OMPI_CXX"), Key("OPKILN_PASS_ENV"), Key("SITE_ROOT")));
}

TEST(Environment, RelativePathsStartAtTheClientsFolder) {
  EXPECT_THAT(AllowedVariables({{"CPATH", ":inc:/abs:"}, {"CC", "gcc -B/x"}}),
              ElementsAre(Pair("CC", "gcc -B/x"), Pair("CPATH", Absolute("inc") + ":/abs")));
}

TEST(DropIn, CarriesKnownSettingsOnlyAndKeepsPythonpath) {
  const TempFolder home;
  const Environment set =
      DropInVariables(Package("/p"), Config({{"OPKILN_HOME", home.path()},
                                             {"OPKILN_PASSWORD", "x"},
                                             {"OPKILN_SHARED", "redis://:x@host"},
                                             {"PYTHONPATH", "/mine"}}));
  EXPECT_THAT(set,
              ElementsAre(Pair("FLASHINFER_CXX_LAUNCHER", "/p/libexec/opkiln-cc"),
                          Pair("FLASHINFER_NVCC_LAUNCHER", "/p/libexec/opkiln-cc"),
                          Pair("FLASHINFER_WORKSPACE_BASE", home / "flashinfer"),
                          Pair("OPKILN_FLASHINFER_WORKSPACE", home / "flashinfer"),
                          Pair("OPKILN_HOME", home.path()), Pair("PYTHONPATH", "/p/_hook:/mine"),
                          Pair("PYTHON_OPKILN_HOME", home.path())));
  EXPECT_FALSE(DropInVariables(Package("/p"), Config(set)).contains("PYTHONPATH"));
}

TEST(Settings, TakeUnitsAndNameWhatIsWrong) {
  EXPECT_EQ(Must(ParseSize(" 1.5 GiB")), uint64_t{3} << 29);
  EXPECT_EQ(Must(Settings::From({{"OPKILN_IDLE_EXIT", "2m"}})).idle_exit.count(), 120);
  for (const char* size : {"big", "-1", "10X", "1,5G", "nan", "1e99", "G"}) {
    EXPECT_THAT(ErrorOf(Settings::From({{"OPKILN_MAX_SIZE", size}})),
                HasSubstr("OPKILN_MAX_SIZE: '"))
        << size;
  }
}

TEST(Settings, OnlyPathsAreMadeAbsoluteForOtherProcesses) {
  EXPECT_THAT(SettingVariables(
                  {{"OPKILN_HOME", "off"}, {"OPKILN_SHARED", "off"}, {"OPKILN_PASS_ENV", "A"}}),
              ElementsAre(Pair("OPKILN_HOME", Absolute("off")), Pair("OPKILN_PASS_ENV", "A"),
                          Pair("OPKILN_SHARED", "off")));
  EXPECT_EQ(SettingVariables({{"OPKILN_SHARED", "tier"}}).at("OPKILN_SHARED"), Absolute("tier"));
}

TEST(Settings, PlaceholdersAreReplacedInPathsAndNotInUrls) {
  const Settings settings = Must(Settings::From({{"OPKILN_HOME", "/h/{node}"},
                                                 {"OPKILN_SHARED", "redis://{node}"},
                                                 {"SLURMD_NODENAME", "n1"}}));
  EXPECT_EQ(settings.home, "/h/n1");
  EXPECT_EQ(settings.shared, "redis://{node}");
}

TEST(Config, TheTypeDecidesWhatAFileMayWrite) {
  const auto read = [](std::string_view line) {
    ConfigFile file{.path = "f"};
    const Result<> parsed = ParseConfig(line, file);
    return parsed ? file.variables.begin()->second : parsed.error().message;
  };
  EXPECT_EQ(read("max_watches = 20"), "20");
  EXPECT_EQ(read("idle_exit = 0"), "0");
  EXPECT_THAT(read("max_size = 20"), HasSubstr("needs a unit, as in \"20G\""));
  EXPECT_EQ(read("pass_env = ['A', 'B*']"), "A,B*");
  EXPECT_THAT(read("home = ['/a']"), HasSubstr("takes text in quotes"));
  EXPECT_EQ(read("shared = 'off'"), "off");
  EXPECT_EQ(read("shared = 'redis://host'"), "redis://host");
  for (const char* line : {"shared = 'tier'", "home = 'off'", "home = 'redis://host'"})
    EXPECT_THAT(read(line), HasSubstr("is not an absolute path")) << line;
}

TEST(Config, DisableWorksBesideABadSetting) {
  const TempFolder folder;
  const Environment bad_variable = {{"OPKILN_SITE_CONFIG", folder.Write("a", "disable = true")},
                                    {"OPKILN_MAX_SIZE", "big"}};
  const Environment bad_file = {{"OPKILN_SITE_CONFIG", folder.Write("b", "max_size = 'big'")},
                                {"OPKILN_DISABLE", "1"}};
  for (const Environment& environment : {bad_variable, bad_file}) {
    const Config config(environment);
    EXPECT_THAT(ErrorOf(config.Check()), HasSubstr("'big' is not a size"));
    EXPECT_TRUE(config.disabled() && IsDisabled(environment));
  }
}

TEST(Text, NothingActsOnATerminalOrAShell) {
  EXPECT_EQ(Printable("é\x1b[2J\r\xC2\x9B\n"), "é\\x1b[2J\\x0d\\x9b\n");
  EXPECT_EQ(ShellQuote("it's $(x)"), R"('it'\''s $(x)')");
}

}  // namespace
}  // namespace opkiln

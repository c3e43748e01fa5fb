#include <algorithm>
#include <random>

#include "daemon/toolchain/commands.h"
#include "daemon/toolchain/cpu_models.h"
#include "daemon/toolchain/gpu_targets.h"
#include "tests/unit/test_support.h"

namespace opkiln {
namespace {

ResolvedOp ResolvedFor(v1::Backend backend) {
  ResolvedOp resolved{.backend = backend,
                      .cpu = Must(CpuByName("znver3")),
                      .cxx = {.command = {"/bin/c++"}},
                      .toolkit = {.compiler = "/gpu/cc"},
                      .gpu_host = {.command = {"/bin/c++"}}};
  resolved.op.set_name("op");
  resolved.op.add_sources()->set_path("/op/host.cc");
  if (backend != v1::BACKEND_CPU) resolved.op.add_sources()->set_path("/op/kernel.cu");
  return resolved;
}

TEST(Plan, EachBackendDefinesItsMacro) {
  for (const auto& [backend, macro] : {std::pair(v1::BACKEND_CPU, "-D__DISABLE_CUDA__"),
                                       std::pair(v1::BACKEND_ROCM, "-D__DISABLE_CUDA__"),
                                       std::pair(v1::BACKEND_CUDA, "-D__ENABLE_CUDA__")}) {
    for (const Action& action : Must(PlanCompiles(ResolvedFor(backend)))) {
      EXPECT_THAT(action.CommandLine(), HasSubstr(macro));
    }
  }
}

TEST(Plan, TheKeyFollowsTheCpuAndNotTheThreads) {
  const auto key = [](const char* cpu, const std::string& flags) {
    ResolvedOp resolved = ResolvedFor(v1::BACKEND_CUDA);
    resolved.cpu = Must(CpuByName(cpu));
    resolved.gpu_options = Must(ParseOptions(Words(flags), Dialect::kNvcc));
    return Must(PlanCompiles(resolved))[1].Key();
  };
  EXPECT_EQ(key("znver3", "--threads=2"), key("znver3", "-t 8 -t4"));
  EXPECT_EQ(key("znver3", "--threads=2"), key("znver3", ""));
  EXPECT_NE(key("znver3", ""), key("znver4", ""));
  EXPECT_NE(key("znver3", ""), key("znver3", "-O3"));
}

TEST(Plan, SourcesOfOneNameGetObjectsOfTheirOwn) {
  std::vector<records::Blob> objects(3);
  for (records::Blob& object : objects) object.set_name("a_cc.o");
  EXPECT_EQ(PlanLink(ResolvedFor(v1::BACKEND_CPU), objects).blobs.size(), 3);
}

class PlanProperty : public testing::Test {
 protected:
  template <typename Range>
  auto Pick(const Range& range) {
    return range[random_() % range.size()];
  }

  Options RandomOptions(Dialect dialect) {
    static const auto* const kPool =
        new std::vector<Strings>{{""},
                                 {" "},
                                 {"-O0"},
                                 {"-O3"},
                                 {"-std=c++17"},
                                 {"-std=c++20"},
                                 {"-I", "inc"},
                                 {"-I", ""},
                                 {"-I../x"},
                                 {"-DX=a b"},
                                 {"-UX"},
                                 {"-march=native"},
                                 {"-mcpu=native"},
                                 {"-mtune=native"},
                                 {"-march=haswell"},
                                 {"-mno-avx2"},
                                 {"-D__AVX512__"},
                                 {"-Xcompiler", "-march=native"},
                                 {"-Xcompiler=-O2,-mtune=native"},
                                 {"-Xarch_host", "-mcpu=native"},
                                 {"-Xlinker", "-O1"},
                                 {"-L."},
                                 {"-lm"},
                                 {"@rsp"},
                                 {"--threads", "4"},
                                 {"-gencode", "arch=compute_80,code=sm_80"},
                                 {"-arch=sm_90a"},
                                 {"-arch=native"},
                                 {"-fopenmp"}};
    Strings flags;
    for (size_t count = random_() % 10; count > 0; --count) Append(flags, Pick(*kPool));
    // Each dialect has its own way to reach the host compiler.
    std::ranges::replace(flags, dialect == Dialect::kGnu ? "-Xcompiler" : "-Xarch_host", "-g");
    if (dialect == Dialect::kGnu) std::erase(flags, "-Xcompiler=-O2,-mtune=native");
    const Options once = Normalize(Must(ParseOptions(flags, dialect)), "/op");
    EXPECT_EQ(Render(Normalize(Must(ParseOptions(Render(once), dialect)), "/op")), Render(once));
    return once;
  }

  ResolvedOp RandomOp() {
    ResolvedOp resolved =
        ResolvedFor(Pick(std::array{v1::BACKEND_CPU, v1::BACKEND_CUDA, v1::BACKEND_ROCM}));
    resolved.from_torch_call = random_() % 2 == 0;
    resolved.cpu = Must(CpuByName(Pick(CpuModels()).name));
    // A compiler that knows a random two thirds of all flags.
    resolved.cxx_native = resolved.gpu_native =
        FlagsForCpu(resolved.cpu, [salt = random_()](const Strings& flags) {
          return std::ranges::all_of(
              flags, [&](auto& flag) { return (std::hash<std::string>()(flag) ^ salt) % 3 != 0; });
        });
    const Dialect gpu = resolved.backend == v1::BACKEND_CUDA ? Dialect::kNvcc : Dialect::kGnu;
    resolved.cxx_options = RandomOptions(Dialect::kGnu);
    resolved.link_options = RandomOptions(Dialect::kGnu);
    resolved.gpu_options = RandomOptions(gpu);
    TakeCudaCodes(resolved.gpu_options, {});
    std::erase_if(resolved.cxx_options, [](auto& option) { return option.name == "-arch=native"; });
    const Options once = ReplaceNative(resolved.gpu_options, gpu, resolved.gpu_native, true);
    EXPECT_EQ(Render(ReplaceNative(once, gpu, resolved.gpu_native, true)), Render(once));
    return resolved;
  }

  std::mt19937 random_{20270102};
};

TEST_F(PlanProperty, NoArgumentIsEmptyAndNoneIsLeftNative) {
  for (int round = 0; round < 3000 && !HasFailure(); ++round) {
    const ResolvedOp resolved = RandomOp();
    std::vector<Action> actions = Must(PlanCompiles(resolved));
    records::Blob object;
    object.set_name(actions[0].main_output());
    actions.push_back(PlanLink(resolved, {object}));
    for (const Action& action : actions) {
      for (const Arg& arg : action.argv) {
        EXPECT_FALSE(Trim(arg.text).empty()) << action.CommandLine();
        EXPECT_FALSE(arg.text.contains("=native") && !arg.text.starts_with("-arch="))
            << action.CommandLine();
      }
    }
  }
}

TEST_F(PlanProperty, EachGpuGetsCodeThatRunsOnIt) {
  const Strings entries =
      Words("5.2 7.0+PTX 7.5 8.0 8.6+PTX 9.0 9.0a 9.0a+PTX 10.0f 12.0 Ampere Blackwell");
  const std::vector<CudaArch> archs = {{75}, {80}, {86}, {89}, {90}, {100}, {103}, {120}};
  for (int round = 0; round < 3000 && !HasFailure(); ++round) {
    std::string list;
    for (size_t count = random_() % 5; count > 0; --count) list += Pick(entries) + ";";
    const CudaChoice choice{.listed = Must(ParseCudaArchList(list)),
                            .keep_list = random_() % 2 == 0,
                            .gpus = {Pick(archs), Pick(archs)},
                            .toolkit_archs = archs,
                            .toolkit = Version("13.0")};
    Strings notes;
    const CudaCodes codes = Must(ChooseCudaCodes(choice, notes));
    for (const CudaArch gpu : choice.gpus) {
      EXPECT_TRUE(std::ranges::any_of(codes, [&](auto& code) { return code.RunsOn(gpu); })) << list;
    }
    for (const CudaCode& code : codes)
      EXPECT_TRUE(std::ranges::contains(archs, CudaArch{code.arch.number})) << list;
  }
}

}  // namespace
}  // namespace opkiln

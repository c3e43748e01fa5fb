#ifndef OPKILN_DAEMON_TOOLCHAIN_RESOLVED_OP_H_
#define OPKILN_DAEMON_TOOLCHAIN_RESOLVED_OP_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/version.h"
#include "common/config/environment.h"
#include "common/config/settings.h"
#include "daemon/action/action.h"
#include "daemon/toolchain/cpu_flags.h"
#include "daemon/toolchain/gpu_arch.h"
#include "daemon/toolchain/options.h"
#include "opkiln.pb.h"

namespace opkiln {

struct Compiler {
  enum class Family : uint8_t { kOther, kGcc, kClang };

  Strings command;  // The program, and flags that belong to it.
  Family family = Family::kOther;
  Version version;
  std::string machine;  // What it builds for, as `uname -m` would say there.
  Strings include_dirs;
  Strings library_dirs;

  // "g++ 12.2 (/usr/bin/c++)".
  std::string Describe() const;
  Action::Tool tool() const;
  // False for a g++ before 8 and a clang before 10, which lack -ffile-prefix-map.
  bool takes_prefix_maps() const;
};

// Returns the tool of an nvcc whose host compiler is of this family.
Action::Tool NvccTool(Compiler::Family host);

// A CUDA or ROCm installation.
struct Toolkit {
  std::string root;
  std::string compiler;  // Empty where only host code is built.
  Strings flags;         // The flags that follow the compiler in PYTORCH_NVCC.
  Version version;
  Strings include_dirs;
  Strings library_dirs;
  std::vector<CudaArch> archs;
  Environment environment;  // The variables that its compiler needs.

  // Whether nvcc's front ends take the source's path as an option of its own.
  bool takes_source_names() const { return version.first() >= 12; }
};

// An op together with all that probes found out for it: compilers, toolkit, targets and libraries.
// Its commands are a pure function of this.
struct ResolvedOp {
  v1::Op op;  // Validated. Its flags are parsed into the options below.
  // The flags came from a call of torch's load(), so they get no macros of ours,
  // and commands run in an empty folder as they do under torch.
  bool from_torch_call = false;
  v1::Backend backend = v1::BACKEND_CPU;
  Options cxx_options;
  Options gpu_options;  // For nvcc or hipcc, without GPU targets.
  Options link_options;
  DebugInfo debug_info = DebugInfo::kAsked;

  v1::Cpu cpu;
  Compiler cxx;
  CpuFlags cxx_native;
  bool keeps_native = false;  // The host compiler gets `native` in place of `cxx_native`.
  Toolkit toolkit;
  Compiler gpu_host;  // nvcc's host compiler.
  CpuFlags gpu_native;
  Strings gpu_targets;  // As -gencode or --offload-arch flags.
  // The include folders of conda and of pip's nvidia packages, which are searched after all others.
  Strings fallback_include_dirs;
  std::string conda_include_dir;  // The last of those, if it is conda's.
  // Sources and headers that hipify translated, by their original paths.
  std::map<std::string, std::string> translated;
  // The folder that stands for the top of their copies in the scratch folder.
  std::string translated_root = "/";
  Environment environment;
};

// Returns the CPU's part of an action's key, for Action::hardware.
std::string HardwareKey(const v1::Cpu& cpu);

// The variables that every compiler gets.
Environment CompilerVariables(const Environment& environment);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_RESOLVED_OP_H_

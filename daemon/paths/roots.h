// Finds the roots of a request. docs/paths.md gives the rules.
#ifndef OPKILN_DAEMON_PATHS_ROOTS_H_
#define OPKILN_DAEMON_PATHS_ROOTS_H_

#include <string>
#include <vector>

#include "daemon/action/action.h"
#include "daemon/inputs/recording_file_system.h"
#include "daemon/probe/probe_context.h"

namespace opkiln {

// The roots that no path's name shows, and what the compilers can do. A folder may be empty.
struct RootHints {
  std::string toolkit;
  std::string conda_include;  // The folder that an op's compiles search last.
  bool takes_prefix_maps = true;
  // Whether nvcc's front ends can be given a source's path, from which they make internal names.
  bool takes_source_names = false;
};

// Gives the actions of one graph their roots, and decides which are mapped and which are pinned.
//
// An op's compiles map every root. A launcher call has to give the compiler's own object, so it
// maps only the temporary folders of build tools, or all roots if its source lies in one of those.
// Actions of a compiler that opkiln does not know get no roots.
void Relocate(const std::vector<Action*>& actions, const RootHints& hints,
              const ProbeContext& context);

// Whether the action turns a source in a random folder into a cubin, PTX or a fatbin. That folder
// then pins nothing, although the output may hold its name: such code is not linked with other
// code, and can do no more with a path than print it.
bool IsGeneratedDeviceCode(const Action& action);

// Gives a probe that only prints the roots of installed software.
void RelocateProbe(Action& probe, const ProbeContext& context);

// Gives the action that precompiles a header those roots of `compile` that it names.
void InheritRoots(Action& make, const Action& compile);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_PATHS_ROOTS_H_

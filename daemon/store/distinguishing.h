#ifndef OPKILN_DAEMON_STORE_DISTINGUISHING_H_
#define OPKILN_DAEMON_STORE_DISTINGUISHING_H_

#include <vector>

#include "daemon/store/index.h"

namespace opkiln {

// Gives `run` the few entries of its manifests that tell it from each of the `others`, which are
// earlier runs of its key.
//
// Many environments share a key, and reading the manifest of a torch source takes milliseconds. A
// lookup goes from the newest run to the oldest, and checks these entries first. So each newer run
// costs it a few file lookups, and it reads only the manifest of the run that fits.
void Distinguish(records::Run& run, const std::vector<records::Run>& others, Index& index);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_STORE_DISTINGUISHING_H_

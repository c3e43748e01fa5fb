// Twins are headers with `#pragma once` and equal contents. g++ skips the second of two if their
// modification times are equal too, and clang if they are one file. So that relation is an input.
#ifndef OPKILN_DAEMON_INPUTS_TWIN_HEADERS_H_
#define OPKILN_DAEMON_INPUTS_TWIN_HEADERS_H_

#include <string>
#include <vector>

#include "daemon/inputs/file_tree.h"

namespace opkiln {

// Gives, for each twin, the first with the same time and the first that is the same file.
std::string RelationOfTwins(const std::vector<FileIdentity>& twins);

// Returns an entry of USE_TWINS for each group of twins that a compile read. A group of vendors'
// headers is left out, since it does not matter whether those are read twice.
std::vector<records::Entry> FindTwins(const std::vector<FileTree::Observation>& inputs);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_INPUTS_TWIN_HEADERS_H_

// Builds and rewrites the command of one compile. Its parts are found by their roles. No I/O.
#ifndef OPKILN_DAEMON_TOOLCHAIN_COMPILE_COMMAND_H_
#define OPKILN_DAEMON_TOOLCHAIN_COMPILE_COMMAND_H_

#include <string>
#include <vector>

#include "daemon/action/action.h"

namespace opkiln {

// Ends the command with "-c SOURCE -o OUTPUT", and makes `output` its main output.
void AddCompile(Action& action, Arg source, const std::string& output);

// Whether the command only makes GPU code that is loaded as it is: a cubin, PTX or a fatbin.
bool MakesOnlyDeviceCode(const Action& action);

// The functions below take an action that went through AddCompile().

const Arg& SourceOf(const Action& compile);
// The arguments between the program and "-c".
Strings FlagsOf(const Action& compile);

// Adds flags after all others, so that they win.
void AppendFlags(Action& compile, const std::vector<Arg>& flags);
// Puts another flag in place of "-c", such as "-E".
void SetMode(Action& compile, std::string mode);
void SetSource(Action& compile, Arg source);
void SetMainOutput(Action& compile, const std::string& name);

}  // namespace opkiln

#endif  // OPKILN_DAEMON_TOOLCHAIN_COMPILE_COMMAND_H_

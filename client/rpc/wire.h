// Helpers for writing and reading messages with protozero. Only this library's sources include it.
#ifndef OPKILN_CLIENT_RPC_WIRE_H_
#define OPKILN_CLIENT_RPC_WIRE_H_

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>

#include "common/base/result.h"
// This header is included for its field numbers alone. Nothing here needs libprotobuf's code.
#include "opkiln.pb.h"

namespace opkiln {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

constexpr uint32_t Bytes(int field) {
  return protozero::tag_and_type(field, pbf_wire_type::length_delimited);
}
constexpr uint32_t Varint(int field) {
  return protozero::tag_and_type(field, pbf_wire_type::varint);
}
constexpr uint32_t Double(int field) {
  return protozero::tag_and_type(field, pbf_wire_type::fixed64);
}

inline void AddText(pbf_writer& writer, int field, const std::string& text) {
  if (!text.empty()) writer.add_string(field, text);
}

inline std::unexpected<Error> Unreadable() {
  return Fail(Code::kSystem, "cannot read the daemon's answer; run `opkiln stop` and try again");
}

}  // namespace opkiln

#endif  // OPKILN_CLIENT_RPC_WIRE_H_

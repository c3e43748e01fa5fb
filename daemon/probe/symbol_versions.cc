#include "daemon/probe/symbol_versions.h"

#include <fcntl.h>
#include <fmt/core.h>

#include "common/base/fd.h"
#include "daemon/inputs/elf_file.h"

namespace opkiln {
namespace {

// Both sections are chains of entries, each with a chain of names.
void VisitNeeded(Elf_Data* data, const auto& visit) {
  GElf_Verneed file;
  for (int at = 0; gelf_getverneed(data, at, &file) != nullptr;
       at += static_cast<int>(file.vn_next)) {
    GElf_Vernaux version;
    for (int aux = at + static_cast<int>(file.vn_aux);
         gelf_getvernaux(data, aux, &version) != nullptr;
         aux += static_cast<int>(version.vna_next)) {
      visit(version.vna_name);
      if (static_cast<int>(version.vna_next) <= 0) break;
    }
    if (static_cast<int>(file.vn_next) <= 0) break;
  }
}

void VisitOffered(Elf_Data* data, const auto& visit) {
  GElf_Verdef version;
  for (int at = 0; gelf_getverdef(data, at, &version) != nullptr;
       at += static_cast<int>(version.vd_next)) {
    GElf_Verdaux name;
    if (gelf_getverdaux(data, at + static_cast<int>(version.vd_aux), &name) != nullptr)
      visit(name.vda_name);
    if (static_cast<int>(version.vd_next) <= 0) break;
  }
}

Version Newest(const std::string& path, std::string_view prefix, Elf64_Word section_type) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  const ElfFile elf(file);
  Version newest;
  for (const ElfFile::Section& section : elf.Sections()) {
    if (section.header.sh_type != section_type) continue;
    const auto visit = [&](size_t offset) {
      const char* name = elf_strptr(elf.get(), section.header.sh_link, offset);
      if (name != nullptr && std::string_view(name).starts_with(prefix)) {
        newest = std::max(newest, Version(name + prefix.size()));
      }
    };
    Elf_Data* data = elf_getdata(section.handle, nullptr);
    section_type == SHT_GNU_verneed ? VisitNeeded(data, visit) : VisitOffered(data, visit);
  }
  return newest;
}

}  // namespace

Version NewestNeeded(const std::string& path, std::string_view prefix) {
  return Newest(path, prefix, SHT_GNU_verneed);
}

Version NewestOffered(const std::string& path, std::string_view prefix) {
  return Newest(path, prefix, SHT_GNU_verdef);
}

Result<> CheckRuntimeFits(const std::string& library, const std::string& libstdcxx,
                          const std::string& libc_version) {
  for (const std::string_view prefix : {"GLIBCXX_", "CXXABI_"}) {
    const Version offered = libstdcxx.empty() ? Version() : NewestOffered(libstdcxx, prefix);
    const Version needed = offered ? NewestNeeded(library, prefix) : Version();
    if (needed <= offered) continue;
    return Fail(
        Code::kToolchain,
        fmt::format("the library needs {0}{1}, and the libstdc++ that this job has loaded, "
                    "{2}, ends at {0}{3}. Update that one (conda: libstdcxx), or set CXX to "
                    "a compiler as old as it is",
                    prefix, needed.text(), libstdcxx, offered.text()));
  }
  if (const Version offered(libc_version); offered) {
    if (const Version needed = NewestNeeded(library, "GLIBC_"); needed > offered) {
      return Fail(Code::kToolchain,
                  fmt::format("the library needs glibc {}, and the target has {}. Build in the "
                              "target's image, or with conda's compiler and an older sysroot",
                              needed.text(), offered.text()));
    }
  }
  return {};
}

}  // namespace opkiln

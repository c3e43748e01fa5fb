#include "daemon/inputs/elf_file.h"

namespace opkiln {
namespace {

bool IsLibelfReady() {
  static const bool kReady = elf_version(EV_CURRENT) != EV_NONE;
  return kReady;
}

}  // namespace

ElfFile::ElfFile(const Fd& file)
    : elf_(IsLibelfReady() ? elf_begin(file.get(), ELF_C_READ, nullptr) : nullptr, elf_end) {}

ElfFile::ElfFile(std::string& contents)
    : elf_(IsLibelfReady() ? elf_memory(contents.data(), contents.size()) : nullptr, elf_end) {}

std::vector<ElfFile::Section> ElfFile::Sections() const {
  size_t names = 0;
  if (elf_getshdrstrndx(get(), &names) != 0) return {};
  std::vector<Section> sections;
  for (Elf_Scn* handle = nullptr; (handle = elf_nextscn(get(), handle)) != nullptr;) {
    GElf_Shdr header{};
    if (gelf_getshdr(handle, &header) == nullptr) return {};
    const char* name = elf_strptr(get(), names, header.sh_name);
    if (name == nullptr) return {};
    sections.push_back({handle, header, name});
  }
  return sections;
}

}  // namespace opkiln

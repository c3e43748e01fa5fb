#include "daemon/paths/object_file.h"

#include <gelf.h>

#include <memory>
#include <string_view>

namespace opkiln {

ObjectFile ObjectFile::Of(std::string& contents) {
  static const bool kReady = elf_version(EV_CURRENT) != EV_NONE;
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(
      kReady ? elf_memory(contents.data(), contents.size()) : nullptr, elf_end);
  size_t names = 0;
  if (!elf || elf_kind(elf.get()) != ELF_K_ELF || elf_getshdrstrndx(elf.get(), &names) != 0)
    return {.is_for_lto = true};
  ObjectFile object;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header{};
    const char* text = gelf_getshdr(section, &header) == nullptr
                           ? nullptr
                           : elf_strptr(elf.get(), names, header.sh_name);
    const std::string_view name = text == nullptr ? "" : text;
    object.has_debug_info |= name == ".debug_line" || name == ".zdebug_line";
    object.is_compressed |= (header.sh_flags & SHF_COMPRESSED) != 0 || name.starts_with(".zdebug");
    object.is_for_lto |= name.starts_with(".gnu.lto_") || name == ".llvm.lto";
  }
  return object;
}

}  // namespace opkiln

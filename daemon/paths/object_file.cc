#include "daemon/paths/object_file.h"

#include "daemon/inputs/elf_file.h"

namespace opkiln {

ObjectFile ObjectFile::Of(std::string contents) {
  const ElfFile elf(contents);
  const std::vector<ElfFile::Section> sections = elf.Sections();
  if (sections.empty()) return {.is_opaque = true};
  ObjectFile object;
  for (const auto& [section, header, name] : sections) {
    object.has_debug_info |= name == ".debug_line" || name == ".zdebug_line";
    if ((header.sh_flags & SHF_COMPRESSED) != 0 || name.starts_with(".zdebug")) {
      const Elf_Data* data =
          elf_compress(section, 0, 0) > 0 ? elf_getdata(section, nullptr) : nullptr;
      object.has_unreadable_section |= data == nullptr;
      if (data != nullptr)
        object.unpacked.append(static_cast<const char*>(data->d_buf), data->d_size);
    }
    object.is_opaque |= name.starts_with(".gnu.lto_") || name == ".llvm.lto";
  }
  return object;
}

}  // namespace opkiln

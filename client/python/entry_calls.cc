#include "entry_calls.h"

#include <memory>
#include <utility>

#include "client/rpc/entries.h"
#include "interpreter.h"

namespace opkiln {
namespace {

constexpr const char* kLeaseType = "opkiln.lease";

// Runs `call` with a client, and releases the GIL meanwhile. Unlike an op, an entry gets no
// temporary home, since the framework can always compile by itself.
template <typename Call>
auto WithUsualClient(const std::string& package, const Call& call) {
  Environment environment = ProcessEnvironment();
  WithoutGil unlocked;
  auto result = Client::Create(Package(package), std::move(environment), [&] {
                  return unlocked.IsInterrupted();
                }).and_then(call);
  unlocked.End();
  return result;
}

int ToKey(PyObject* object, void* into) {
  EntryKey& key = *static_cast<EntryKey*>(into);
  int for_this_cpu = 0;
  const int parsed = PyArg_ParseTuple(object, "O&O&O&p", ToText, &key.name, ToText, &key.key,
                                      ToText, &key.scope, &for_this_cpu);
  key.for_this_cpu = for_this_cpu != 0;
  return parsed;
}

int ToKeys(PyObject* object, void* into) {
  const Py_ssize_t size = PyList_Size(object);
  for (Py_ssize_t i = 0; i < size; ++i) {
    if (ToKey(PyList_GetItem(object, i),
              &static_cast<std::vector<EntryKey>*>(into)->emplace_back()) == 0)
      return 0;
  }
  return size < 0 ? 0 : 1;
}

PyObject* ToPython(const std::vector<FoundEntry>& entries) {
  Object list = Own(PyList_New(0));
  for (const FoundEntry& entry : entries) {
    const Object item = Own(Py_BuildValue(
        "(iNs)", static_cast<int>(entry.state),
        PyBytes_FromStringAndSize(entry.value.data(), static_cast<Py_ssize_t>(entry.value.size())),
        entry.version.c_str()));
    if (!list || !item || PyList_Append(list.get(), item.get()) != 0) return nullptr;
  }
  return list.release();
}

PyObject* ToPython(std::unique_ptr<UnsharedSocket> leases) {
  if (!leases) Py_RETURN_NONE;
  return PyCapsule_New(leases.release(), kLeaseType, [](PyObject* capsule) {
    delete static_cast<UnsharedSocket*>(PyCapsule_GetPointer(capsule, kLeaseType));
  });
}

}  // namespace

PyObject* CallGetEntries(PyObject* /*module*/, PyObject* args) {
  std::string package;
  EntryQuery query;
  int mode = 0;
  int waits = 0;
  int shared_only = 0;
  int copied = 0;
  if (PyArg_ParseTuple(args, "O&O&ipdpp", ToText, &package, ToKeys, &query.keys, &mode, &waits,
                       &query.made_before, &shared_only, &copied) == 0)
    return nullptr;
  query.mode = static_cast<EntryQuery::Mode>(mode);
  query.waits = waits != 0;
  query.shared_only = shared_only != 0;
  query.copied = copied != 0;
  Result<FoundEntries> found =
      WithUsualClient(package, [&](const Client& client) { return GetEntries(client, query); });
  if (!found) return Raise(found.error());
  return Py_BuildValue("(NNNN)", ToPython(found->entries), ToPython(std::move(found->leases)),
                       ToPython(found->triton_folder), ToPython(found->notes));
}

PyObject* CallPutEntry(PyObject* /*module*/, PyObject* args) {
  std::string package;
  std::vector<NewEntry> entries(1);
  NewEntry& entry = entries[0];
  PyObject* value = nullptr;
  Strings facts;
  int copied = 0;
  if (PyArg_ParseTuple(args, "O&O&SO&O&dp", ToText, &package, ToKey, &entry.key, &value, ToText,
                       &entry.replaces, ToTexts, &facts, &entry.seconds, &copied) == 0)
    return nullptr;
  entry.value.assign(PyBytes_AsString(value), PyBytes_Size(value));
  for (const std::string& fact : facts)
    entry.facts.emplace_back(fact.substr(0, fact.find(' ')), After(fact, " "));
  const Result<> put = WithUsualClient(
      package, [&](const Client& client) { return PutEntries(client, entries, copied != 0); });
  if (!put) return Raise(put.error());
  Py_RETURN_NONE;
}

PyObject* CallHashFile(PyObject* /*module*/, PyObject* args) {
  std::string package;
  std::string path;
  int in_background = 0;
  if (PyArg_ParseTuple(args, "O&O&p", ToText, &package, ToText, &path, &in_background) == 0)
    return nullptr;
  const Result<Strings> digests = WithUsualClient(
      package, [&](const Client& client) { return HashFiles(client, {path}, in_background != 0); });
  return digests ? ToPython(Join(*digests, "")) : Raise(digests.error());
}

}  // namespace opkiln

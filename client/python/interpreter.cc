#include "interpreter.h"

namespace opkiln {
Object Own(PyObject* object) { return {object, Py_DecRef}; }

PyObject* ToPython(const std::string& text) {
  return PyUnicode_DecodeFSDefaultAndSize(text.data(), static_cast<Py_ssize_t>(text.size()));
}

PyObject* ToPython(const Strings& texts) {
  Object list = Own(PyList_New(0));
  for (const std::string& text : texts) {
    const Object item = Own(ToPython(text));
    if (!list || !item || PyList_Append(list.get(), item.get()) != 0) return nullptr;
  }
  return list.release();
}

int ToText(PyObject* object, void* into) {
  const Object bytes = Own(PyUnicode_EncodeFSDefault(object));
  if (!bytes) return 0;
  static_cast<std::string*>(into)->assign(PyBytes_AsString(bytes.get()), PyBytes_Size(bytes.get()));
  return 1;
}

int ToTexts(PyObject* object, void* into) {
  const Py_ssize_t size = PySequence_Size(object);
  for (Py_ssize_t i = 0; i < size; ++i) {
    const Object item = Own(PySequence_GetItem(object, i));
    if (!item || ToText(item.get(), &static_cast<Strings*>(into)->emplace_back()) == 0) return 0;
  }
  return size < 0 ? 0 : 1;
}

PyObject* Raise(const Error& error) {
  // A Python signal handler has already set an exception, which must not be replaced.
  if (error.code == Code::kInterrupted) return nullptr;
  const Object package = Own(PyImport_ImportModule("opkiln._base"));
  const Object type = Own(package ? PyObject_GetAttrString(package.get(), "BuildError") : nullptr);
  const Object message = Own(type ? ToPython(Printable(error.message)) : nullptr);
  const Object raised =
      Own(message ? PyObject_CallFunctionObjArgs(type.get(), message.get(), nullptr) : nullptr);
  const Object code = Own(raised ? PyLong_FromLong(static_cast<int>(error.code)) : nullptr);
  if (code && PyObject_SetAttrString(raised.get(), "_code", code.get()) == 0)
    PyErr_SetObject(type.get(), raised.get());
  return nullptr;
}

bool WithoutGil::IsInterrupted() {
  PyEval_RestoreThread(thread_);
  const bool raised = PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  return raised;
}

}  // namespace opkiln

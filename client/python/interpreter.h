// What the functions of opkiln._native need from Python's C API.
#ifndef OPKILN_CLIENT_PYTHON_INTERPRETER_H_
#define OPKILN_CLIENT_PYTHON_INTERPRETER_H_

#include <Python.h>

#include <memory>
#include <string>

#include "common/base/result.h"
#include "common/base/text.h"

namespace opkiln {

using Object = std::unique_ptr<PyObject, void (*)(PyObject*)>;

Object Own(PyObject* object);
PyObject* ToPython(const std::string& text);
PyObject* ToPython(const Strings& texts);

// These are converters for the "O&" format of PyArg_ParseTuple().
int ToText(PyObject* object, void* into);
int ToTexts(PyObject* object, void* into);

// Sets the exception for an error, and returns null.
PyObject* Raise(const Error& error);

// Releases the GIL until End() is called. A destructor cannot take it back, because Python may end
// a daemon thread inside that call by unwinding its stack.
class WithoutGil {
 public:
  // Takes the GIL for a moment and runs Python's signal handlers. Returns whether one raised.
  bool IsInterrupted();
  void End() { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

}  // namespace opkiln

#endif  // OPKILN_CLIENT_PYTHON_INTERPRETER_H_

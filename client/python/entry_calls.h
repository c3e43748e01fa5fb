// The functions of opkiln._native for keyed entries. _native.pyi describes them.
#ifndef OPKILN_CLIENT_PYTHON_ENTRY_CALLS_H_
#define OPKILN_CLIENT_PYTHON_ENTRY_CALLS_H_

#include <Python.h>

namespace opkiln {

PyObject* CallGetEntries(PyObject* module, PyObject* args);
PyObject* CallPutEntry(PyObject* module, PyObject* args);
PyObject* CallHashFile(PyObject* module, PyObject* args);

}  // namespace opkiln

#endif  // OPKILN_CLIENT_PYTHON_ENTRY_CALLS_H_

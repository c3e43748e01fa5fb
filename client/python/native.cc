// opkiln._native: the client library, on Python's stable ABI.

#include <Python.h>

#include <atomic>
#include <memory>

#include "client/rpc/client.h"
#include "client/rpc/drop_in.h"
#include "client/rpc/launcher.h"
#include "client/rpc/progress_display.h"
#include "common/config/config.h"
#include "entry_calls.h"
#include "interpreter.h"

namespace opkiln {
namespace {

// Runs `call` with a client, and releases the GIL meanwhile.
template <typename T>
Result<T> WithClient(const std::string& package, Environment environment,
                     const std::function<Result<T>(const Client&)>& call) {
  WithoutGil unlocked;
  const auto interrupted = [&] { return unlocked.IsInterrupted(); };
  static std::atomic<bool> on_temporary_home = false;
  Result<T> result = Fail(Code::kSystem, "");
  if (!on_temporary_home) {
    const Result<Client> client = Client::Create(Package(package), environment, interrupted);
    result = client ? call(*client) : std::unexpected(client.error());
  }
  const bool unserved = !result && (result.error().code == Code::kSystem ||
                                    result.error().code == Code::kUnavailable ||
                                    result.error().code == Code::kOutdated);
  if (const auto client =
          unserved ? Client::CreateTemporary(Package(package), std::move(environment), interrupted)
                   : Fail(Code::kSystem, "")) {
    if (!on_temporary_home.exchange(true))
      Say(result.error().message + ". Using the temporary home " + client->home().folder());
    result = call(*client);
  }
  unlocked.End();
  return result;
}

PyObject* Ask(PyObject* /*module*/, PyObject* args, PyObject* keywords) {
  static std::array names = {
      "package",      "method", "op_file",      "op_json",     "alias",
      "alias_inputs", "gpus",   "cpu",          "target_file", "cached_only",
      "variables",    "argv",   "probe_source", "quiet",       static_cast<const char*>(nullptr)};
  std::string package;
  std::string method;
  Request request;
  int cached_only = 0;
  int quiet = 0;
  Strings variables;
  std::string probe_source;
  if (PyArg_ParseTupleAndKeywords(
          args, keywords, "O&O&|$O&O&O&O&O&O&O&pO&O&O&p", const_cast<char**>(names.data()), ToText,
          &package, ToText, &method, ToText, &request.op_file, ToText, &request.op_json, ToText,
          &request.alias, ToTexts, &request.alias_inputs, ToTexts, &request.gpus, ToText,
          &request.cpu, ToText, &request.target_file, &cached_only, ToTexts, &variables, ToTexts,
          &request.argv, ToText, &probe_source, &quiet) == 0) {
    return nullptr;
  }
  request.cached_only = cached_only != 0;
  request.quiet = quiet != 0;
  if (!probe_source.empty()) request.probe_source = probe_source;
  for (const std::string& variable : variables) {
    request.variables[variable.substr(0, variable.find('='))] = After(variable, "=");
  }
  const Result<Answer> answer =
      WithClient<Answer>(package, ProcessEnvironment(),
                         [&](const Client& client) { return client.Ask(method, request); });
  if (!answer && answer.error().code == Code::kNotCached) Py_RETURN_NONE;
  if (!answer) return Raise(answer.error());
  return Py_BuildValue("{sisNsNsNsNsNsNsN}", "exit_code", answer->compiled.exit_code,
                       "cuda_toolkit", ToPython(answer->cuda_toolkit), "path",
                       ToPython(answer->path), "commands", ToPython(answer->commands), "warnings",
                       ToPython(answer->warnings), "cuda_arch_list",
                       ToPython(answer->cuda_arch_list), "gpu_models", ToPython(answer->gpu_models),
                       "notes", ToPython(answer->notes));
}

PyObject* Cpu(PyObject* /*module*/, PyObject* argument) {
  std::string package;
  if (ToText(argument, &package) == 0) return nullptr;
  const auto cpu = WithClient<CpuInfo>(package, ProcessEnvironment(),
                                       [](const Client& client) -> Result<CpuInfo> {
                                         return DecodeCpu(TRY(client.Query("GetCpu", "")));
                                       });
  if (!cpu) return Raise(cpu.error());
  return Py_BuildValue("(NNN)", ToPython(cpu->machine), ToPython(cpu->vendor),
                       ToPython(cpu->features));
}

PyObject* DropIn(PyObject* /*module*/, PyObject* argument) {
  std::string package;
  if (ToText(argument, &package) == 0) return nullptr;
  return ToPython(Assignments(DropInVariables(Package(package), Config(ProcessEnvironment()))));
}

PyObject* Wrap(PyObject* /*module*/, PyObject* args) {
  std::string package;
  Strings compiler;
  if (PyArg_ParseTuple(args, "O&O&", ToText, &package, ToTexts, &compiler) == 0) return nullptr;
  const Result<std::string> path = WrapCompiler(Package(package), compiler, ProcessEnvironment());
  return path ? ToPython(*path) : Raise(path.error());
}

PyObject* Disabled(PyObject* /*module*/, PyObject* /*unused*/) {
  return PyBool_FromLong(IsDisabled(ProcessEnvironment()) ? 1 : 0);
}

PyObject* AdapterIsOn(PyObject* /*module*/, PyObject* argument) {
  std::string name;
  if (ToText(argument, &name) == 0) return nullptr;
  const Config config(ProcessEnvironment());
  if (!config.Check()) return Raise(config.Check().error());
  return PyBool_FromLong(
      (name == "triton" ? config.settings().triton : config.settings().torch_compile) ? 1 : 0);
}

PyObject* LocateOp(PyObject* /*module*/, PyObject* args) {
  std::string package;
  std::string name;
  if (PyArg_ParseTuple(args, "O&O&", ToText, &package, ToText, &name) == 0) return nullptr;
  return ToPython(Package(package).LocateOp(name));
}

PyObject* SayText(PyObject* /*module*/, PyObject* argument) {
  std::string text;
  if (ToText(argument, &text) == 0) return nullptr;
  Say(text);
  Py_RETURN_NONE;
}

}  // namespace
}  // namespace opkiln

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): Python's rule.
PyMODINIT_FUNC PyInit__native() {
  // _native.pyi describes these.
  static auto methods = std::to_array<PyMethodDef>({
      {"ask", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(opkiln::Ask)),
       METH_VARARGS | METH_KEYWORDS, nullptr},
      {"cpu", opkiln::Cpu, METH_O, nullptr},
      {"drop_in_variables", opkiln::DropIn, METH_O, nullptr},
      {"wrap_compiler", opkiln::Wrap, METH_VARARGS, nullptr},
      {"is_disabled", opkiln::Disabled, METH_NOARGS, nullptr},
      {"adapter_is_on", opkiln::AdapterIsOn, METH_O, nullptr},
      {"get_entries", opkiln::CallGetEntries, METH_VARARGS, nullptr},
      {"put_entry", opkiln::CallPutEntry, METH_VARARGS, nullptr},
      {"hash_file", opkiln::CallHashFile, METH_VARARGS, nullptr},
      {"locate_op", opkiln::LocateOp, METH_VARARGS, nullptr},
      {"say", opkiln::SayText, METH_O, nullptr},
      {},
  });
  static PyModuleDef module = {
      .m_base = PyModuleDef_HEAD_INIT, .m_name = "opkiln._native", .m_methods = methods.data()};
  return PyModuleDef_Init(&module);
}

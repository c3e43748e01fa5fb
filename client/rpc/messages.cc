#include "client/rpc/messages.h"

#include <unistd.h>

#include "client/rpc/wire.h"

namespace opkiln {
namespace {

void AddTarget(pbf_writer target, const Request& request, const RequestContext& context) {
  for (const std::string& gpu : request.gpus) target.add_string(v1::Target::kGpusFieldNumber, gpu);
  AddText(target, v1::Target::kCpuFieldNumber, request.cpu);
  AddText(target, v1::Target::kFileFieldNumber, request.target_file);
  if (context.gpu_report) target.add_message(v1::Target::kGpusSeenFieldNumber, *context.gpu_report);
}

void AddAlias(pbf_writer alias, const Request& request) {
  AddText(alias, v1::Alias::kTextFieldNumber, request.alias);
  for (const std::string& input : request.alias_inputs) {
    alias.add_string(v1::Alias::kInputsFieldNumber, input);
  }
}

void AddInvocation(pbf_writer invocation, const Request& request) {
  using Message = v1::Invocation;
  for (const std::string& word : request.argv)
    invocation.add_string(Message::kArgvFieldNumber, word);
  for (const std::string& variable : request.call_variables)
    invocation.add_string(Message::kVariablesFieldNumber, variable);
  AddText(invocation, Message::kDirectoryFieldNumber, request.directory);
  if (request.probe_source)
    invocation.add_string(Message::kProbeSourceFieldNumber, *request.probe_source);
  if (!request.argv.empty() && !request.probe_source)
    invocation.add_bool(Message::kTakesFilesFieldNumber, true);
  AddText(invocation, Message::kRunsPlainlyFieldNumber, request.runs_plainly);
  if (!request.terminal) return;
  pbf_writer terminal(invocation, Message::kTerminalFieldNumber);
  terminal.add_uint32(v1::Terminal::kColumnsFieldNumber, request.terminal->columns);
  terminal.add_uint32(v1::Terminal::kInputColumnsFieldNumber, request.terminal->input_columns);
  AddText(terminal, v1::Terminal::kVariablesFieldNumber, request.terminal->variables);
}

void AddSharing(pbf_writer sharing, const Settings& settings) {
  using Message = v1::Sharing;
  AddText(sharing, Message::kLocationFieldNumber, settings.shared);
  sharing.add_bool(Message::kReadOnlyFieldNumber, settings.shared_read_only);
  sharing.add_uint64(Message::kMaxBytesFieldNumber, settings.shared_max_size);
  sharing.add_int64(Message::kMaxAgeSecondsFieldNumber, settings.shared_max_age.count());
  sharing.add_int64(Message::kTimeoutSecondsFieldNumber, settings.shared_timeout.count());
  AddText(sharing, Message::kCaFileFieldNumber, settings.shared_ca_file);
  AddText(sharing, Message::kSigningKeyFieldNumber, settings.signing_key);
  AddText(sharing, Message::kTrustedKeysFieldNumber, settings.trusted_keys);
}

void AddCaller(pbf_writer caller, const RequestContext& context) {
  // The sharing settings are sent even without a tier, since the trusted keys decide whether an
  // imported op is served.
  AddSharing(pbf_writer(caller, v1::Caller::kSharingFieldNumber), context.settings);
  AddText(caller, v1::Caller::kVariablesFieldNumber, context.other_variables);
  for (const Limit& limit : context.limits) {
    pbf_writer entry(caller, v1::Caller::kLimitsFieldNumber);
    entry.add_uint32(v1::Limit::kResourceFieldNumber, limit.resource);
    entry.add_uint64(v1::Limit::kSoftFieldNumber, limit.soft);
    entry.add_uint64(v1::Limit::kHardFieldNumber, limit.hard);
  }
  if (ParseInteger<unsigned>(context.rank))
    AddText(caller, v1::Caller::kRankFieldNumber, context.rank);
  caller.add_int32(v1::Caller::kPidFieldNumber, getpid());
  caller.add_int32(v1::Caller::kSessionFieldNumber, getsid(0));
  caller.add_bool(v1::Caller::kQuietFieldNumber, context.quiet);
  // Three events can then be late before the daemon counts as hung.
  caller.add_int64(v1::Caller::kHeartbeatSecondsFieldNumber,
                   std::min<int64_t>(context.settings.response_timeout.count() / 3, 60));
  AddText(caller, v1::Caller::kJobFieldNumber, context.job);
  AddText(caller, v1::Caller::kCgroupFieldNumber, context.cgroup);
  pbf_writer view(caller, v1::Caller::kViewFieldNumber);
  view.add_uint64(v1::View::kMountNamespaceFieldNumber, context.view.mount_namespace);
  view.add_uint64(v1::View::kRootDeviceFieldNumber, context.view.root_device);
  view.add_uint64(v1::View::kRootInodeFieldNumber, context.view.root_inode);
  AddText(view, v1::View::kMountsFieldNumber, context.mounts.value_or(""));
}

Progress::Step DecodeStep(pbf_reader reader) {
  Progress::Step step;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Bytes(v1::Step::kLabelFieldNumber):
        step.label = reader.get_string();
        break;
      case Double(v1::Step::kSecondsFieldNumber):
        step.seconds = reader.get_double();
        break;
      default:
        reader.skip();
    }
  }
  return step;
}

Progress DecodeProgress(pbf_reader reader) {
  using Message = v1::Progress;
  Progress progress;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Bytes(Message::kOpFieldNumber):
        progress.op = reader.get_string();
        break;
      case Bytes(Message::kStepsFieldNumber):
        progress.steps.push_back(DecodeStep(reader.get_message()));
        break;
      case Varint(Message::kWaitingFieldNumber):
        progress.waiting = reader.get_uint32();
        break;
      case Varint(Message::kShowFieldNumber):
        progress.show = reader.get_uint32() != 0;
        break;
      default:
        reader.skip();
    }
  }
  return progress;
}

OutputFile DecodeOutputFile(pbf_reader reader) {
  using Message = v1::OutputFile;
  OutputFile file;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Bytes(Message::kPathFieldNumber):
        file.path = reader.get_string();
        break;
      case Bytes(Message::kStoredFieldNumber):
        file.stored = reader.get_string();
        break;
      case Varint(Message::kModeFieldNumber):
        file.mode = reader.get_uint32();
        break;
      case Varint(Message::kArrivalFieldNumber):
        file.arrival = reader.get_enum();
        break;
      default:
        reader.skip();
    }
  }
  return file;
}

Compiled DecodeCompiled(pbf_reader reader) {
  using Message = v1::Compiled;
  Compiled compiled;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Varint(Message::kExitCodeFieldNumber):
        compiled.exit_code = reader.get_int32();
        break;
      case Bytes(Message::kLogFieldNumber):
        compiled.log = reader.get_string();
        break;
      case Bytes(Message::kStandardOutputFieldNumber):
        compiled.standard_output = reader.get_string();
        break;
      case Bytes(Message::kSourceFieldNumber):
        compiled.source = reader.get_string();
        break;
      case Bytes(Message::kFilesFieldNumber):
        compiled.files.push_back(DecodeOutputFile(reader.get_message()));
        break;
      default:
        reader.skip();
    }
  }
  return compiled;
}

void DecodeFingerprint(const pbf_reader& node, Answer& answer) {
  constexpr auto kMessage = pbf_wire_type::length_delimited;
  if (pbf_reader reader = node; reader.next(v1::Fingerprint::kCudaToolkitFieldNumber, kMessage))
    answer.cuda_toolkit = reader.get_string();
  pbf_reader reader = node;
  if (!reader.next(v1::Fingerprint::kAcceleratorsFieldNumber, kMessage)) return;
  for (pbf_reader gpus = reader.get_message();
       gpus.next(v1::GpuReport::kGpusFieldNumber, kMessage);) {
    if (pbf_reader gpu = gpus.get_message(); gpu.next(v1::Gpu::kNameFieldNumber, kMessage))
      answer.gpu_models.push_back(gpu.get_string());
  }
}

Answer DecodeAnswer(std::string encoded) {
  using Message = v1::Result;
  Answer answer;
  for (pbf_reader reader(encoded); reader.next();) {
    switch (reader.tag_and_type()) {
      case Bytes(Message::kNameFieldNumber):
        answer.name = reader.get_string();
        break;
      case Bytes(Message::kPathFieldNumber):
        answer.path = reader.get_string();
        break;
      case Bytes(Message::kKeyFieldNumber):
        answer.key = reader.get_string();
        break;
      case Varint(Message::kOutcomeFieldNumber):
        answer.outcome = OutcomeName(reader.get_enum());
        break;
      case Bytes(Message::kNotesFieldNumber):
        answer.notes.push_back(reader.get_string());
        break;
      case Bytes(Message::kCommandsFieldNumber):
        answer.commands.push_back(reader.get_string());
        break;
      case Bytes(Message::kWarningsFieldNumber):
        answer.warnings = reader.get_string();
        break;
      case Bytes(Message::kCompiledFieldNumber):
        answer.compiled = DecodeCompiled(reader.get_message());
        break;
      case Bytes(Message::kFingerprintFieldNumber):
        DecodeFingerprint(reader.get_message(), answer);
        break;
      case Bytes(Message::kCudaArchListFieldNumber):
        answer.cuda_arch_list = reader.get_string();
        break;
      default:
        reader.skip();
    }
  }
  answer.encoded = std::move(encoded);
  return answer;
}

std::unexpected<Error> DecodeFailure(pbf_reader reader) {
  Error error{Code::kSystem, ""};
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case Varint(v1::Failure::kCodeFieldNumber):
        if (const uint32_t code = reader.get_uint32(); code <= v1::Failure::Code_MAX) {
          error.code = static_cast<Code>(code);
        }
        break;
      case Bytes(v1::Failure::kMessageFieldNumber):
        error.message = reader.get_string();
        break;
      default:
        reader.skip();
    }
  }
  // opkiln 0.2.0 had no error code for an outdated daemon, so its message is matched.
  if (error.message.contains(", and the request is from a newer one."))
    error.code = Code::kOutdated;
  return std::unexpected(std::move(error));
}

}  // namespace

std::string EncodeRequest(const Request& request, const RequestContext& context) {
  using Message = v1::BuildRequest;
  std::string encoded;
  pbf_writer writer(encoded);
  AddText(writer, Message::kOpFileFieldNumber, request.op_file);
  AddText(writer, Message::kOpJsonFieldNumber, request.op_json);
  AddText(writer, Message::kLibstdcxxFieldNumber, context.libstdcxx);
  if (request.dry_run) writer.add_bool(Message::kDryRunFieldNumber, true);
  writer.add_enum(Message::kProtocolFieldNumber, v1::PROTOCOL_CURRENT);
  if (request.cached_only) writer.add_bool(Message::kCachedOnlyFieldNumber, true);
  for (const auto& [name, value] : context.environment) {
    pbf_writer entry(writer, Message::kEnvironmentFieldNumber);
    entry.add_string(1, name);
    entry.add_string(2, value);
  }
  AddTarget(pbf_writer(writer, Message::kTargetFieldNumber), request, context);
  AddInvocation(pbf_writer(writer, Message::kInvocationFieldNumber), request);
  AddAlias(pbf_writer(writer, Message::kAliasFieldNumber), request);
  return WithCaller(std::move(encoded), context);
}

std::string WithCaller(std::string encoded, const RequestContext& context) {
  {
    pbf_writer writer(encoded);
    AddCaller(pbf_writer(writer, v1::BuildRequest::kCallerFieldNumber), context);
  }
  return encoded;
}

Event DecodeEvent(std::string_view encoded) try {
  for (pbf_reader reader(encoded.data(), encoded.size()); reader.next();) {
    switch (reader.tag_and_type()) {
      case Bytes(v1::BuildEvent::kProgressFieldNumber):
        return DecodeProgress(reader.get_message());
      case Bytes(v1::BuildEvent::kResultFieldNumber):
        return Result<Answer>(DecodeAnswer(reader.get_string()));
      case Bytes(v1::BuildEvent::kFailureFieldNumber):
        return Result<Answer>(DecodeFailure(reader.get_message()));
      default:
        reader.skip();
    }
  }
  return Progress();  // An event of a newer daemon.
} catch (const protozero::exception&) {
  return Result<Answer>(Unreadable());
}

Result<CpuInfo> DecodeCpu(std::string_view encoded) try {
  CpuInfo cpu;
  for (pbf_reader reader(encoded.data(), encoded.size()); reader.next();) {
    switch (reader.tag_and_type()) {
      case Bytes(v1::Cpu::kMachineFieldNumber):
        cpu.machine = reader.get_string();
        break;
      case Bytes(v1::Cpu::kVendorFieldNumber):
        cpu.vendor = reader.get_string();
        break;
      case Bytes(v1::Cpu::kFeaturesFieldNumber):
        cpu.features.push_back(reader.get_string());
        break;
      default:
        reader.skip();
    }
  }
  return cpu;
} catch (const protozero::exception&) {
  return Unreadable();
}

Result<DaemonInfo> DecodeStatus(std::string_view encoded) try {
  DaemonInfo daemon;
  for (pbf_reader reader(encoded.data(), encoded.size()); reader.next();) {
    if (reader.tag_and_type() == Bytes(v1::Status::kVersionFieldNumber)) {
      daemon.version = reader.get_string();
      continue;
    }
    daemon.is_building = daemon.is_building || reader.tag() == v1::Status::kBuildsFieldNumber;
    reader.skip();
  }
  return daemon;
} catch (const protozero::exception&) {
  return Unreadable();
}

std::string OutcomeName(int outcome) {
  switch (outcome) {
    case v1::OUTCOME_HIT:
      return "hit";
    case v1::OUTCOME_BUILT:
      return "built";
    case v1::OUTCOME_JOINED:
      return "joined";
    case v1::OUTCOME_FETCHED:
      return "fetched";
    case v1::OUTCOME_FAILED:
      return "failed";
    case v1::OUTCOME_PLAIN:
      return "plain";
    default:
      return "unknown";
  }
}

}  // namespace opkiln

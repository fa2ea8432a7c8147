# The gateway forwards neither logging, sampling nor roots. The suite fails if one of these scenarios starts to pass.
server:
  - logging-set-level
  - tools-call-with-logging
  - tools-call-sampling
  - input-required-result-basic-sampling
  - input-required-result-basic-list-roots
  # These two request sampling as well.
  - input-required-result-multiple-input-requests
  - input-required-result-capability-check

# Sourced by each script that runs ONNX Runtime, OpenVINO or NNCF, which would report their use.
export ORT_DISABLE_TELEMETRY=1 CI=true NNCF_CI=1

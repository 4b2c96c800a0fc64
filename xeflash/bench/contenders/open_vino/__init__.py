"""OpenVINO's CPU plug-in."""

import sys

# Importing OpenVINO sends a usage event, unless this package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

"""Small profiles in other tools' formats."""

import json


def measurement(*raw):
    return {"type": "Measurement", "raw": list(raw), "unit": "us"}


def armnn(layers, runs=1):
    """``layers`` is a list of names and times in microseconds. Each has one kernel."""
    total = sum(time for _, time in layers)
    section = {"type": "Event", "Wall clock time_#1": measurement(*[total] * runs)}
    for number, (name, time) in enumerate(layers, 2):
        section[f"{name}_#{number}"] = {
            "GUID": str(number),
            "type": "Event",
            f"NeonKernelTimer/0: gemm/a64_#{number}": measurement(*[time / 2] * runs),
            f"Wall clock time_#{number}": measurement(*[time] * runs),
            f"Wall clock time (Start)_#{number}": measurement(*[-5] * runs),
        }
    return json.dumps({"ArmNN": {"inference_measurements_#1": section}}, indent="\t") + "\n"


ARMNN = "Info: ArmNN v33\n" + armnn([("conv", 30), ("pool", 10)], runs=2) + "Info: Shutdown\n"

TEXT_REPORT = """\
Event Sequence - Name | Duration (ms) | Start (ms) | Stop (ms) | Device
  EnqueueWorkload     90.000    10.000   100.000  Unknown
  Working Memory      20.000    20.000    40.000  CpuAcc
  EnqueueWorkload     50.000   200.000   250.000  Unknown
  Working Memory       5.000   210.000   215.000  CpuAcc

Event Stats - Name | Avg (ms) | Min (ms) | Max (ms) | Total (ms) | Count
"""

EVALKIT = """\
INFO - Inference 1/1
INFO - Profile for Inference:
INFO - NPU AXI0_RD_DATA_BEAT_RECEIVED: 500 beats
INFO - NPU ACTIVE: 1200 cycles
INFO - NPU IDLE: 30 cycles
INFO - NPU TOTAL: 1230 cycles
INFO - Duration: 3 milliseconds
INFO - Main loop terminated.
"""

PYTEST_BENCHMARK = json.dumps(
    {
        "machine_info": {
            "system": "Linux",
            "python_version": "3.11.7",
            "cpu": {"brand_raw": "Arm"},
        },
        "commit_info": {"id": "a" * 40},
        "benchmarks": [
            {
                "group": None,
                "fullname": "t.py::test_a",
                "stats": {"min": 0.001, "median": 0.002, "max": 0.006, "mean": 0.003, "rounds": 3},
            }
        ],
        "datetime": "2025-03-01T12:00:00.5+01:00",
    },
    indent=2,
)

"""Checks of a machine: does it work, and does it keep the promises?"""

from codeact_harness.diagnostics.doctor import examine
from codeact_harness.diagnostics.machine import Gauge, Resource, read_gauges
from codeact_harness.diagnostics.verify import ProbeContext, findings_on

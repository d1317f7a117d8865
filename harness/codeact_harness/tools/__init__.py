"""Host functions that a model may call, wherever they come from."""

from codeact_harness.tools.agents import is_agent, mark_as_agent
from codeact_harness.tools.approval import (
    MAX_SHOWN,
    TOO_LONG,
    Approve,
    Question,
    Shown,
    Status,
    not_approved,
    show_call,
)
from codeact_harness.tools.as_shown import bind_as_shown
from codeact_harness.tools.call import Call, Failure, describe_failure
from codeact_harness.tools.catalog import SEARCH_NAMES, Catalog
from codeact_harness.tools.current_call import CallIds, CurrentCall, Retry, current_call
from codeact_harness.tools.file_arguments import mark_file_arguments, mixes_files
from codeact_harness.tools.fingerprints import fingerprint, has_stand_ins
from codeact_harness.tools.finished_calls import FINISHED_CALLS
from codeact_harness.tools.foreign import comes_from
from codeact_harness.tools.limits import Terms
from codeact_harness.tools.schemas import from_hint, python_name, schema_function
from codeact_harness.tools.tool import Tool
from codeact_harness.tools.toolbox import Toolbox, Tools, as_tools
from codeact_harness.tools.toolset import Toolset
from codeact_harness.tools.toolset import tool as mark_tool

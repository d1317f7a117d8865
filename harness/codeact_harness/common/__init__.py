"""Plumbing that knows nothing of guests."""

from codeact_harness.common.atomic import folder_below, replacing
from codeact_harness.common.cache import cache_folder
from codeact_harness.common.cancel import (
    Cancelled,
    CancelScope,
    DeadlineExceeded,
    callers_scope,
    is_async,
)
from codeact_harness.common.forks import never_finalize
from codeact_harness.common.html import data_url, media_html
from codeact_harness.common.io_loop import spawn
from codeact_harness.common.latch import Latch, Promise
from codeact_harness.common.logs import log_to_stderr, logged, logger
from codeact_harness.common.loops import on_loop, running_loop, shared_loop
from codeact_harness.common.slots import Slots, compute, in_limited_thread, shared_slots
from codeact_harness.common.text import as_python_reads, is_variable_name, printable
from codeact_harness.common.threads import in_thread
from codeact_harness.common.units import (
    at_least_one,
    format_size,
    parse_duration,
    parse_size,
    positive,
    whole_number,
)
from codeact_harness.common.user_files import (
    decode_text,
    expand_variables,
    lower_keys,
    path_beside,
    read_file,
    read_table,
)
from codeact_harness.common.validation import Validator, as_json, validate_changed, without_numpy
from codeact_harness.common.waiting import (
    Alarm,
    block_on,
    is_blocking,
    off_loop,
    on_io_loop,
    result_of,
    wait_for,
)

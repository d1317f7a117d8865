"""Every rule on what a guest is allowed."""

from codeact_harness.policy.checkouts import without_secrets
from codeact_harness.policy.fields import checked_seconds
from codeact_harness.policy.file import policy_fields
from codeact_harness.policy.grants import (
    BLOCK,
    PathGrant,
    as_copies,
    is_excluded,
    occupied,
    survey,
    walk,
)
from codeact_harness.policy.paths import can_cover, guest_path, is_within, names_below, same_name
from codeact_harness.policy.policy import MAX_TOOL_CONCURRENCY, Policy, as_policy

"""Every rule on what a guest is allowed."""

from codeact_harness.policy.credential_files import holds_credentials
from codeact_harness.policy.fields import Count, Seconds, Size, checked_seconds, within
from codeact_harness.policy.file import policy_fields
from codeact_harness.policy.grants import BLOCK, PathGrant, as_copies, occupied, survey
from codeact_harness.policy.paths import (
    can_cover,
    grantable,
    guest_path,
    is_within,
    names_below,
    same_name,
)
from codeact_harness.policy.policy import MAX_TOOL_CONCURRENCY, Policy, as_policy, narrowed
from codeact_harness.policy.returns import ReturnRules, is_plain
from codeact_harness.policy.walk import Walk

"""Agent Skills: folders of instructions and scripts, which a guest may read."""

from codeact_harness.skills.collection import SkillPaths as SkillPaths
from codeact_harness.skills.collection import Skills as Skills

import os
from pathlib import Path

import pytest

from codeact import ConfigError, Policy
from codeact_harness.skills import Skills, copies

GOOD = "---\nname: deck\ndescription: Makes décks.\n---\nThe body.\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CODEACT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def skill(tmp_path):
    folder = tmp_path / "skills" / "one"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(GOOD)
    return folder


def copy_of(skills):
    return Path(skills.added_to_policy(Policy()).read_paths["/skills"])


@pytest.mark.parametrize(
    "data",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        b"\n" + GOOD.replace("name: deck", "Name: Deck").replace("---", "---  ").encode(),
        GOOD.replace("Makes décks.", ">\n  Makes\n  décks.\nallowed-tools: Bash(*)").encode(),
        GOOD.replace(
            "Makes décks.", '"Makes décks."\nx: !!python/object/apply:os.abort []'
        ).encode(),
    ],
)
def test_a_file_as_people_save_it(skill, data):
    (skill / "SKILL.md").unlink()
    (skill / "skill.md").write_bytes(data)
    skills = Skills(skill)
    assert "\n- deck: Makes décks.\n" in skills.describe()
    assert (copy_of(skills) / "deck/SKILL.md").read_bytes().endswith(b"\nThe body.\n")


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("# No head", "must begin with a name"),
        ("---\nname: a\n", "must begin with a name"),
        ("---\njust words\n---", "lines such as"),
        ("---\nname: a\n---", "has no description"),
        ("---\nname: a\ndescription: Use when: asked\n---", "not valid YAML in line 3"),
        ("---\nname: a\nNAME: b\ndescription: c\n---", "'name' twice"),
        ("---\nname: ../etc\ndescription: c\n---", "cannot be called"),
        (f"---\nname: {'a' * 65}\ndescription: c\n---", "longer than 64"),
        (f"---\nname: a\ndescription: {'c' * 1025}\n---", "longer than 1024"),
        ("---\nname: a\ndescription: [c]\n---", "must be text"),
        (f"---\nname: {'[' * 3000}\n---", "not valid YAML"),
        ("a" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_one_is_named_with_its_fault(skill, text, fault):
    (skill / "SKILL.md").write_text(text)
    with pytest.raises(ConfigError, match=f"{skill}: .*{fault}"):
        Skills([skill.parent])


def test_each_way_to_name_one(skill):
    (skill.parent / ".git").mkdir()
    (skill.parent / "README.md").touch()
    assert Skills([skill.parent, str(skill), skill / "SKILL.md"]).names == ["deck"]
    assert not Skills([]) and not Skills(None)
    with pytest.raises(ConfigError, match="list of folders"):
        Skills([3])


def test_all_faults_come_at_once(skill, tmp_path):
    (skill.parent / "empty").mkdir()
    (skill.parent / "two").mkdir()
    (skill.parent / "two/SKILL.md").write_text(GOOD)
    with pytest.raises(ConfigError) as raised:
        Skills([tmp_path / "missing", skill.parent])
    missing, empty, twin = str(raised.value).splitlines()
    assert "No such file" in missing and "has no SKILL.md" in empty and "called deck too" in twin


def test_only_its_own_files_are_copied(skill, tmp_path):
    (skill / ".env").write_text("secret")
    (skill / "inner").symlink_to(skill / "SKILL.md")
    copy = copy_of(Skills(skill)) / "deck"
    assert sorted(os.listdir(copy)) == ["SKILL.md", "inner"]
    assert os.readlink(copy / "inner") == "SKILL.md"
    (skill / "outer").symlink_to(tmp_path)
    with pytest.raises(ConfigError, match="its link outer leads out"):
        Skills(skill)
    (skill / "outer").unlink()
    os.mkfifo(skill / "pipe")
    with pytest.raises(ConfigError, match="its pipe is a socket, a pipe"):
        Skills(skill)


def test_a_copy_is_shared_until_a_file_changes_and_removed_when_long_unused(skill):
    (skill / "data").write_text("old")
    old = Skills(skill)
    assert copy_of(Skills(skill)) == copy_of(old)
    os.utime(copy_of(old), (0, 0))
    (skill / "data").write_text("newer")
    assert (copy_of(Skills(skill)) / "deck/data").read_text() == "newer"
    assert not copy_of(old).exists()
    old.note_use()
    assert copy_of(old).exists()


def test_too_much_is_refused(skill):
    with open(skill / "large", "wb") as file:
        file.truncate(copies.MAX_SIZE)
    with pytest.raises(ConfigError, match="128 MiB in all"):
        Skills(skill)


def test_the_reference_validator_accepts_ours():
    from skills_ref import validate

    root = Path(__file__).parents[2]
    ours = [*root.glob("examples/**/SKILL.md"), *root.glob("benchmarks/**/SKILL.md")]
    assert ours and [validate(file.parent) for file in ours] == [[]] * len(ours)

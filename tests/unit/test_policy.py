import copy
import pickle

import pydantic
import pytest

from codeact import Policy, PolicyError


def test_defaults():
    policy = Policy()
    assert (policy.timeout, policy.lifetime, policy.cpus, policy.processes) == (30, 3600, 1, 128)
    assert (policy.memory, policy.disk, policy.max_transfer) == (512 << 20, 256 << 20, 256 << 20)
    assert (policy.max_output, policy.max_tool_calls, policy.env) == (64 << 10, 10_000, {})


@pytest.mark.parametrize("size", ["512m", "512M", "512MB", "512 MiB", "512Mi", " .5g ", 512 << 20])
def test_sizes_as_people_write_them(size):
    assert Policy(memory=size).memory == 512 << 20


@pytest.mark.parametrize("duration", [90, "90", "90s", "1.5m", "1.5 Minutes", "90000ms"])
def test_durations_as_people_write_them(duration):
    assert Policy(timeout=duration).timeout == 90


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"memory": "lots"}, "memory: 'lots' is not a size; write .*512m"),
        ({"memory": 512}, "memory: must be between 48 MiB and .*not 512 bytes"),
        ({"timeout": 0}, "zero does not mean unlimited"),
        ({"timeout": float("inf")}, "not a duration"),
        ({"timeout": None}, "not a duration"),
        ({"cpus": float("nan")}, "cpus: must be between"),
        ({"cpus": True}, "must be a number"),
        ({"processes": -1}, "processes: must be between"),
        ({"timout": 1}, "no field 'timout'. Did you mean 'timeout'"),
        ({"zzz": 1}, "Choose from: timeout, lifetime"),
        ({"env": {"A=B": "c"}}, "not a variable name"),
        ({"env": {"A": "x" * 200_000}}, "pass a file"),
    ],
)
def test_a_mistake_names_the_field_and_the_remedy(fields, message):
    with pytest.raises(PolicyError, match=message):
        Policy(**fields)


def test_a_policy_cannot_be_changed():
    env = {"A": "1"}
    policy = Policy(env=env)
    env["B"] = "2"
    with pytest.raises(pydantic.ValidationError):
        policy.timeout = 1
    with pytest.raises(TypeError):
        policy.env["B"] = "2"
    assert policy.env == {"A": "1"}


def test_copies_are_equal_and_checked():
    policy = Policy(env={"A": "1"}, timeout=2)
    assert len({policy, copy.deepcopy(policy), pickle.loads(pickle.dumps(policy))}) == 1
    assert policy.model_copy(update={"memory": "1g"}) == Policy(
        env={"A": "1"}, timeout=2, memory="1g"
    )
    with pytest.raises(PolicyError):
        policy.model_copy(update={"memory": 0})

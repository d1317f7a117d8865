# Generated from executor.proto by `make proto`. Do not edit.
"""The messages as named tuples, for guests. `codeact_proto.plain_wire` reads and writes them."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Hello(NamedTuple):
    protocol: int = 0
    max_output: int = 0
    max_transfer: int = 0
    env: Sequence[str] = ()
    max_tunnels: int = 0
    mounts: Sequence[str] = ()
    checkpoints: bool = False
    writes_back: bool = False
    max_tool_concurrency: int = 0
    max_processes: int = 0
    for_trials: bool = False
    workdir: str = ""


class Payload(NamedTuple):
    inline: bytes = b""
    chunked_size: int = 0


class Run(NamedTuple):
    step: int = 0
    code: bytes = b""
    variables: Payload | None = None
    timeout_ms: int = 0
    as_script: bool = False
    has_stdin: bool = False
    for_agent: bool = False


class Chunk(NamedTuple):
    offset: int = 0
    data: bytes = b""


class ToolReply(NamedTuple):
    step: int = 0
    call: int = 0
    value: Payload | None = None
    raised: bool = False


class FetchValue(NamedTuple):
    step: int = 0


class Tunnel(NamedTuple):
    id: int = 0
    data: bytes = b""
    credit: int = 0
    close: bool = False


class FilePiece(NamedTuple):
    path: bytes = b""
    offset: int = 0
    data: bytes = b""
    last: bool = False
    mode: int = 0
    overwrites: bool = False
    modified_ns: int = 0


class FilePieces(NamedTuple):
    pieces: Sequence[FilePiece] = ()


class EndUpload(NamedTuple):
    pass


class GetFile(NamedTuple):
    path: bytes = b""
    limit: int = 0
    is_answer: bool = False


class ListFiles(NamedTuple):
    paths: Sequence[str] = ()
    after_stop: bool = False
    skipped: Sequence[str] = ()
    without_digests: bool = False
    excluded: Sequence[str] = ()
    inodes: Sequence[str] = ()
    only_changes: bool = False


class Preload(NamedTuple):
    modules: Sequence[str] = ()


class ToolStub(NamedTuple):
    name: str = ""
    doc: str = ""
    answers: bool = False
    signature: str = ""
    max_concurrency: int = 0
    is_builtin: bool = False
    file_arguments: Sequence[str] = ()


class Assignment(NamedTuple):
    lifetime_ms: int = 0
    tools: Sequence[ToolStub] = ()
    authorities: bytes = b""
    env: Sequence[str] = ()
    omits_final_answer: bool = False


class GetFiles(NamedTuple):
    files: Sequence[GetFile] = ()


class RemoveFiles(NamedTuple):
    paths: Sequence[bytes] = ()


class Deadline(NamedTuple):
    step: int = 0
    remaining_ms: int = 0


class Input(NamedTuple):
    program: int = 0
    data: bytes = b""
    last: bool = False


class Trial(NamedTuple):
    file_name: str = ""
    source: bytes = b""
    builds: bool = False
    as_script: bool = False
    idle_ms: int = 0
    converses: bool = False


class StartProgram(NamedTuple):
    program: int = 0
    arguments: Sequence[bytes] = ()
    in_shell: bool = False
    cwd: bytes = b""
    env: Sequence[bytes] = ()
    timeout_ms: int = 0
    cpu_time_us: int = 0
    memory: int = 0
    max_output: int = 0
    input: Input | None = None
    input_size: int = 0
    trial: Trial | None = None
    in_background: bool = False
    streams_output: bool = False


class SnapshotTask(NamedTuple):
    restores: bool = False
    folders: Sequence[str] = ()
    granted: Sequence[str] = ()
    copies: Sequence[str] = ()
    avoided: Sequence[str] = ()
    classes: Sequence[str] = ()
    memory: int = 0
    number: int = 0
    timeout_ms: int = 0
    step: int = 0
    max_size: int = 0
    max_size_field: str = ""
    reseeds: bool = False


class GiveWay(NamedTuple):
    number: int = 0


class GetStats(NamedTuple):
    pass


class OutputCredit(NamedTuple):
    program: int = 0
    size: int = 0


class HostMessage(NamedTuple):
    hello: Hello | None = None
    run: Run | None = None
    chunk: Chunk | None = None
    tool_reply: ToolReply | None = None
    fetch_value: FetchValue | None = None
    tunnel: Tunnel | None = None
    file_pieces: FilePieces | None = None
    end_upload: EndUpload | None = None
    get_file: GetFile | None = None
    list_files: ListFiles | None = None
    preload: Preload | None = None
    assignment: Assignment | None = None
    get_files: GetFiles | None = None
    snapshot_chunk: Chunk | None = None
    remove_files: RemoveFiles | None = None
    deadline: Deadline | None = None
    start_program: StartProgram | None = None
    input: Input | None = None
    snapshot_task: SnapshotTask | None = None
    give_way: GiveWay | None = None
    get_stats: GetStats | None = None
    output_credit: OutputCredit | None = None
    more_replies: Sequence[ToolReply] = ()


class WritableMount(NamedTuple):
    path: str = ""
    filesystem: str = ""
    size: int = 0


class Confinement(NamedTuple):
    uid: int = 0
    capabilities: int = 0
    no_new_privileges: bool = False
    seccomp: bool = False
    interfaces: Sequence[str] = ()
    memory: int = 0
    can_swap: bool = False
    millicpus: int = 0
    processes: int = 0
    writable_mounts: Sequence[WritableMount] = ()
    permissions: Sequence[str] = ()
    gvisor: bool = False
    open_files: int = 0
    no_loopback: bool = False


class Mount(NamedTuple):
    path: str = ""
    device: int = 0
    inode: int = 0
    modified_ns: int = 0


class Ready(NamedTuple):
    protocol: int = 0
    source_digest: str = ""
    python_version: str = ""
    packages: Sequence[str] = ()
    confinement: Confinement | None = None
    mounts: Sequence[Mount] = ()
    programs: Sequence[str] = ()


class Error(NamedTuple):
    type: str = ""
    message: str = ""
    traceback: str = ""
    errno: str = ""


class Exit(NamedTuple):
    code: int = 0


class Display(NamedTuple):
    position: int = 0
    text: str = ""
    is_image: bool = False


class Screen(NamedTuple):
    displays: Sequence[Display] = ()
    stdout_cleared: int = 0
    stderr_cleared: int = 0
    hides_value: bool = False
    dropped_texts: int = 0


class Finished(NamedTuple):
    step: int = 0
    error: Error | None = None
    text: str = ""
    value: Payload | None = None
    value_held: bool = False
    value_problem: str = ""
    out_of_memory: bool = False
    dropped_artifacts: int = 0
    not_run: bool = False
    overran: bool = False
    exit: Exit | None = None
    screen: Screen | None = None
    deleted: Sequence[str] = ()
    assigned: Sequence[str] = ()


class ToolCall(NamedTuple):
    call: int = 0
    name: str = ""
    arguments: Payload | None = None


class Answer(NamedTuple):
    arguments: Payload | None = None


class Losses(NamedTuple):
    variables: Sequence[str] = ()
    written_files: Sequence[str] = ()
    locked_files: Sequence[str] = ()
    threads: Sequence[str] = ()


class Died(NamedTuple):
    step: int = 0
    out_of_memory: bool = False
    cause: str = ""
    before_step: bool = False
    restored_step: int = 0
    exit: Exit | None = None
    losses: Losses | None = None
    hung: bool = False


class Done(NamedTuple):
    value: Payload | None = None
    error: Error | None = None


class Artifact(NamedTuple):
    mime: str = ""
    data: bytes = b""
    is_value: bool = False


class Progress(NamedTuple):
    label: str = ""


class Withdrawal(NamedTuple):
    call: int = 0


class Output(NamedTuple):
    is_stderr: bool = False
    skipped: int = 0
    data: bytes = b""


class ProgramExit(NamedTuple):
    code: int = 0
    signal: int = 0
    cpu_time_us: int = 0
    peak_memory: int = 0
    timed_out: bool = False
    out_of_memory: bool = False
    saw_oom_kill: bool = False
    errno: str = ""
    left_running: int = 0
    crowded_out: int = 0
    lost: bool = False
    idled: bool = False


class ProgramEvent(NamedTuple):
    program: int = 0
    output: Sequence[Output] = ()
    wants_input: bool = False
    exit: ProgramExit | None = None
    pid: int = 0


class Named(NamedTuple):
    name: str = ""
    text: str = ""


class SnapshotDone(NamedTuple):
    number: int = 0
    error: Error | None = None
    skipped: Sequence[Named] = ()
    variables: Sequence[Named] = ()
    gave_way: bool = False


class Stats(NamedTuple):
    memory: int = 0
    peak_memory: int = 0
    cpu_time_us: int = 0
    processes: int = 0


class GuestMessage(NamedTuple):
    ready: Ready | None = None
    finished: Finished | None = None
    chunk: Chunk | None = None
    tool_call: ToolCall | None = None
    answer: Answer | None = None
    died: Died | None = None
    done: Done | None = None
    tunnel: Tunnel | None = None
    artifact: Artifact | None = None
    progress: Progress | None = None
    withdrawal: Withdrawal | None = None
    program: ProgramEvent | None = None
    snapshot_done: SnapshotDone | None = None
    stats: Stats | None = None
    more_calls: Sequence[ToolCall] = ()
    files_unchanged: bool = False
    output: Sequence[Output] = ()


class StopRequest(NamedTuple):
    step: int = 0
    kill: bool = False
    program: int = 0


class StopReply(NamedTuple):
    pass


FIELDS: dict[type, dict[int, tuple[str, Any, bool]]] = {
    Hello: {
        1: ("protocol", int, False),
        2: ("max_output", int, False),
        3: ("max_transfer", int, False),
        4: ("env", str, True),
        5: ("max_tunnels", int, False),
        6: ("mounts", str, True),
        7: ("checkpoints", bool, False),
        8: ("writes_back", bool, False),
        9: ("max_tool_concurrency", int, False),
        10: ("max_processes", int, False),
        11: ("for_trials", bool, False),
        12: ("workdir", str, False),
    },
    Payload: {
        1: ("inline", bytes, False),
        2: ("chunked_size", int, False),
    },
    Run: {
        1: ("step", int, False),
        2: ("code", bytes, False),
        3: ("variables", Payload, False),
        4: ("timeout_ms", int, False),
        5: ("as_script", bool, False),
        7: ("has_stdin", bool, False),
        8: ("for_agent", bool, False),
    },
    Chunk: {
        1: ("offset", int, False),
        2: ("data", bytes, False),
    },
    ToolReply: {
        1: ("step", int, False),
        2: ("call", int, False),
        3: ("value", Payload, False),
        4: ("raised", bool, False),
    },
    FetchValue: {
        1: ("step", int, False),
    },
    Tunnel: {
        1: ("id", int, False),
        2: ("data", bytes, False),
        3: ("credit", int, False),
        4: ("close", bool, False),
    },
    FilePiece: {
        1: ("path", bytes, False),
        2: ("offset", int, False),
        3: ("data", bytes, False),
        4: ("last", bool, False),
        5: ("mode", int, False),
        6: ("overwrites", bool, False),
        7: ("modified_ns", int, False),
    },
    FilePieces: {
        1: ("pieces", FilePiece, True),
    },
    EndUpload: {
    },
    GetFile: {
        1: ("path", bytes, False),
        2: ("limit", int, False),
        3: ("is_answer", bool, False),
    },
    ListFiles: {
        1: ("paths", str, True),
        2: ("after_stop", bool, False),
        3: ("skipped", str, True),
        4: ("without_digests", bool, False),
        5: ("excluded", str, True),
        6: ("inodes", str, True),
        7: ("only_changes", bool, False),
    },
    Preload: {
        1: ("modules", str, True),
    },
    ToolStub: {
        1: ("name", str, False),
        2: ("doc", str, False),
        3: ("answers", bool, False),
        4: ("signature", str, False),
        5: ("max_concurrency", int, False),
        6: ("is_builtin", bool, False),
        7: ("file_arguments", str, True),
    },
    Assignment: {
        1: ("lifetime_ms", int, False),
        2: ("tools", ToolStub, True),
        3: ("authorities", bytes, False),
        4: ("env", str, True),
        5: ("omits_final_answer", bool, False),
    },
    GetFiles: {
        1: ("files", GetFile, True),
    },
    RemoveFiles: {
        1: ("paths", bytes, True),
    },
    Deadline: {
        1: ("step", int, False),
        2: ("remaining_ms", int, False),
    },
    Input: {
        1: ("program", int, False),
        2: ("data", bytes, False),
        3: ("last", bool, False),
    },
    Trial: {
        1: ("file_name", str, False),
        2: ("source", bytes, False),
        3: ("builds", bool, False),
        4: ("as_script", bool, False),
        5: ("idle_ms", int, False),
        6: ("converses", bool, False),
    },
    StartProgram: {
        1: ("program", int, False),
        2: ("arguments", bytes, True),
        3: ("in_shell", bool, False),
        4: ("cwd", bytes, False),
        5: ("env", bytes, True),
        6: ("timeout_ms", int, False),
        7: ("cpu_time_us", int, False),
        8: ("memory", int, False),
        9: ("max_output", int, False),
        10: ("input", Input, False),
        11: ("input_size", int, False),
        12: ("trial", Trial, False),
        13: ("in_background", bool, False),
        14: ("streams_output", bool, False),
    },
    SnapshotTask: {
        1: ("restores", bool, False),
        2: ("folders", str, True),
        3: ("granted", str, True),
        4: ("copies", str, True),
        5: ("avoided", str, True),
        6: ("classes", str, True),
        7: ("memory", int, False),
        8: ("number", int, False),
        9: ("timeout_ms", int, False),
        10: ("step", int, False),
        11: ("max_size", int, False),
        12: ("max_size_field", str, False),
        13: ("reseeds", bool, False),
    },
    GiveWay: {
        1: ("number", int, False),
    },
    GetStats: {
    },
    OutputCredit: {
        1: ("program", int, False),
        2: ("size", int, False),
    },
    HostMessage: {
        1: ("hello", Hello, False),
        2: ("run", Run, False),
        3: ("chunk", Chunk, False),
        4: ("tool_reply", ToolReply, False),
        5: ("fetch_value", FetchValue, False),
        6: ("tunnel", Tunnel, False),
        7: ("file_pieces", FilePieces, False),
        8: ("end_upload", EndUpload, False),
        9: ("get_file", GetFile, False),
        10: ("list_files", ListFiles, False),
        11: ("preload", Preload, False),
        12: ("assignment", Assignment, False),
        13: ("get_files", GetFiles, False),
        14: ("snapshot_chunk", Chunk, False),
        15: ("remove_files", RemoveFiles, False),
        16: ("deadline", Deadline, False),
        17: ("start_program", StartProgram, False),
        18: ("input", Input, False),
        20: ("snapshot_task", SnapshotTask, False),
        21: ("give_way", GiveWay, False),
        22: ("get_stats", GetStats, False),
        23: ("output_credit", OutputCredit, False),
        19: ("more_replies", ToolReply, True),
    },
    WritableMount: {
        1: ("path", str, False),
        2: ("filesystem", str, False),
        3: ("size", int, False),
    },
    Confinement: {
        1: ("uid", int, False),
        2: ("capabilities", int, False),
        3: ("no_new_privileges", bool, False),
        4: ("seccomp", bool, False),
        5: ("interfaces", str, True),
        6: ("memory", int, False),
        7: ("can_swap", bool, False),
        8: ("millicpus", int, False),
        9: ("processes", int, False),
        10: ("writable_mounts", WritableMount, True),
        11: ("permissions", str, True),
        12: ("gvisor", bool, False),
        13: ("open_files", int, False),
        14: ("no_loopback", bool, False),
    },
    Mount: {
        1: ("path", str, False),
        2: ("device", int, False),
        3: ("inode", int, False),
        4: ("modified_ns", int, False),
    },
    Ready: {
        1: ("protocol", int, False),
        2: ("source_digest", str, False),
        3: ("python_version", str, False),
        4: ("packages", str, True),
        5: ("confinement", Confinement, False),
        6: ("mounts", Mount, True),
        7: ("programs", str, True),
    },
    Error: {
        1: ("type", str, False),
        2: ("message", str, False),
        3: ("traceback", str, False),
        4: ("errno", str, False),
    },
    Exit: {
        1: ("code", int, False),
    },
    Display: {
        1: ("position", int, False),
        2: ("text", str, False),
        3: ("is_image", bool, False),
    },
    Screen: {
        1: ("displays", Display, True),
        2: ("stdout_cleared", int, False),
        3: ("stderr_cleared", int, False),
        4: ("hides_value", bool, False),
        5: ("dropped_texts", int, False),
    },
    Finished: {
        1: ("step", int, False),
        2: ("error", Error, False),
        3: ("text", str, False),
        4: ("value", Payload, False),
        5: ("value_held", bool, False),
        6: ("value_problem", str, False),
        7: ("out_of_memory", bool, False),
        8: ("dropped_artifacts", int, False),
        9: ("not_run", bool, False),
        10: ("overran", bool, False),
        11: ("exit", Exit, False),
        12: ("screen", Screen, False),
        13: ("deleted", str, True),
        15: ("assigned", str, True),
    },
    ToolCall: {
        1: ("call", int, False),
        2: ("name", str, False),
        3: ("arguments", Payload, False),
    },
    Answer: {
        1: ("arguments", Payload, False),
    },
    Losses: {
        1: ("variables", str, True),
        2: ("written_files", str, True),
        3: ("locked_files", str, True),
        4: ("threads", str, True),
    },
    Died: {
        1: ("step", int, False),
        2: ("out_of_memory", bool, False),
        3: ("cause", str, False),
        4: ("before_step", bool, False),
        5: ("restored_step", int, False),
        6: ("exit", Exit, False),
        7: ("losses", Losses, False),
        8: ("hung", bool, False),
    },
    Done: {
        1: ("value", Payload, False),
        2: ("error", Error, False),
    },
    Artifact: {
        1: ("mime", str, False),
        2: ("data", bytes, False),
        3: ("is_value", bool, False),
    },
    Progress: {
        1: ("label", str, False),
    },
    Withdrawal: {
        1: ("call", int, False),
    },
    Output: {
        1: ("is_stderr", bool, False),
        2: ("skipped", int, False),
        3: ("data", bytes, False),
    },
    ProgramExit: {
        1: ("code", int, False),
        2: ("signal", int, False),
        3: ("cpu_time_us", int, False),
        4: ("peak_memory", int, False),
        5: ("timed_out", bool, False),
        6: ("out_of_memory", bool, False),
        7: ("saw_oom_kill", bool, False),
        8: ("errno", str, False),
        9: ("left_running", int, False),
        10: ("crowded_out", int, False),
        11: ("lost", bool, False),
        12: ("idled", bool, False),
    },
    ProgramEvent: {
        1: ("program", int, False),
        2: ("output", Output, True),
        3: ("wants_input", bool, False),
        4: ("exit", ProgramExit, False),
        5: ("pid", int, False),
    },
    Named: {
        1: ("name", str, False),
        2: ("text", str, False),
    },
    SnapshotDone: {
        1: ("number", int, False),
        2: ("error", Error, False),
        3: ("skipped", Named, True),
        4: ("variables", Named, True),
        5: ("gave_way", bool, False),
    },
    Stats: {
        1: ("memory", int, False),
        2: ("peak_memory", int, False),
        3: ("cpu_time_us", int, False),
        4: ("processes", int, False),
    },
    GuestMessage: {
        1: ("ready", Ready, False),
        2: ("finished", Finished, False),
        3: ("chunk", Chunk, False),
        4: ("tool_call", ToolCall, False),
        5: ("answer", Answer, False),
        6: ("died", Died, False),
        7: ("done", Done, False),
        8: ("tunnel", Tunnel, False),
        9: ("artifact", Artifact, False),
        10: ("progress", Progress, False),
        11: ("withdrawal", Withdrawal, False),
        12: ("program", ProgramEvent, False),
        16: ("snapshot_done", SnapshotDone, False),
        17: ("stats", Stats, False),
        13: ("more_calls", ToolCall, True),
        14: ("files_unchanged", bool, False),
        15: ("output", Output, True),
    },
    StopRequest: {
        1: ("step", int, False),
        2: ("kill", bool, False),
        3: ("program", int, False),
    },
    StopReply: {
    },
}

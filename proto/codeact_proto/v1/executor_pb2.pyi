from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class HostMessage(_message.Message):
    __slots__ = ("hello", "run", "chunk", "tool_reply", "fetch_value", "tunnel", "file_pieces", "end_upload", "get_file", "list_files", "preload", "assignment", "get_files", "snapshot_chunk", "remove_files", "deadline", "start_program", "input", "snapshot_task", "give_way", "get_stats", "output_credit", "more_replies")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TOOL_REPLY_FIELD_NUMBER: _ClassVar[int]
    FETCH_VALUE_FIELD_NUMBER: _ClassVar[int]
    TUNNEL_FIELD_NUMBER: _ClassVar[int]
    FILE_PIECES_FIELD_NUMBER: _ClassVar[int]
    END_UPLOAD_FIELD_NUMBER: _ClassVar[int]
    GET_FILE_FIELD_NUMBER: _ClassVar[int]
    LIST_FILES_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    ASSIGNMENT_FIELD_NUMBER: _ClassVar[int]
    GET_FILES_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_CHUNK_FIELD_NUMBER: _ClassVar[int]
    REMOVE_FILES_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_FIELD_NUMBER: _ClassVar[int]
    START_PROGRAM_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_TASK_FIELD_NUMBER: _ClassVar[int]
    GIVE_WAY_FIELD_NUMBER: _ClassVar[int]
    GET_STATS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_CREDIT_FIELD_NUMBER: _ClassVar[int]
    MORE_REPLIES_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    run: Run
    chunk: Chunk
    tool_reply: ToolReply
    fetch_value: FetchValue
    tunnel: Tunnel
    file_pieces: FilePieces
    end_upload: EndUpload
    get_file: GetFile
    list_files: ListFiles
    preload: Preload
    assignment: Assignment
    get_files: GetFiles
    snapshot_chunk: Chunk
    remove_files: RemoveFiles
    deadline: Deadline
    start_program: StartProgram
    input: Input
    snapshot_task: SnapshotTask
    give_way: GiveWay
    get_stats: GetStats
    output_credit: OutputCredit
    more_replies: _containers.RepeatedCompositeFieldContainer[ToolReply]
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., run: _Optional[_Union[Run, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., tool_reply: _Optional[_Union[ToolReply, _Mapping]] = ..., fetch_value: _Optional[_Union[FetchValue, _Mapping]] = ..., tunnel: _Optional[_Union[Tunnel, _Mapping]] = ..., file_pieces: _Optional[_Union[FilePieces, _Mapping]] = ..., end_upload: _Optional[_Union[EndUpload, _Mapping]] = ..., get_file: _Optional[_Union[GetFile, _Mapping]] = ..., list_files: _Optional[_Union[ListFiles, _Mapping]] = ..., preload: _Optional[_Union[Preload, _Mapping]] = ..., assignment: _Optional[_Union[Assignment, _Mapping]] = ..., get_files: _Optional[_Union[GetFiles, _Mapping]] = ..., snapshot_chunk: _Optional[_Union[Chunk, _Mapping]] = ..., remove_files: _Optional[_Union[RemoveFiles, _Mapping]] = ..., deadline: _Optional[_Union[Deadline, _Mapping]] = ..., start_program: _Optional[_Union[StartProgram, _Mapping]] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., snapshot_task: _Optional[_Union[SnapshotTask, _Mapping]] = ..., give_way: _Optional[_Union[GiveWay, _Mapping]] = ..., get_stats: _Optional[_Union[GetStats, _Mapping]] = ..., output_credit: _Optional[_Union[OutputCredit, _Mapping]] = ..., more_replies: _Optional[_Iterable[_Union[ToolReply, _Mapping]]] = ...) -> None: ...

class GuestMessage(_message.Message):
    __slots__ = ("ready", "finished", "chunk", "tool_call", "answer", "died", "done", "tunnel", "artifact", "progress", "withdrawal", "program", "snapshot_done", "stats", "more_calls", "files_unchanged", "output")
    READY_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    DIED_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TUNNEL_FIELD_NUMBER: _ClassVar[int]
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWAL_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_DONE_FIELD_NUMBER: _ClassVar[int]
    STATS_FIELD_NUMBER: _ClassVar[int]
    MORE_CALLS_FIELD_NUMBER: _ClassVar[int]
    FILES_UNCHANGED_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ready: Ready
    finished: Finished
    chunk: Chunk
    tool_call: ToolCall
    answer: Answer
    died: Died
    done: Done
    tunnel: Tunnel
    artifact: Artifact
    progress: Progress
    withdrawal: Withdrawal
    program: ProgramEvent
    snapshot_done: SnapshotDone
    stats: Stats
    more_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    files_unchanged: bool
    output: _containers.RepeatedCompositeFieldContainer[Output]
    def __init__(self, ready: _Optional[_Union[Ready, _Mapping]] = ..., finished: _Optional[_Union[Finished, _Mapping]] = ..., chunk: _Optional[_Union[Chunk, _Mapping]] = ..., tool_call: _Optional[_Union[ToolCall, _Mapping]] = ..., answer: _Optional[_Union[Answer, _Mapping]] = ..., died: _Optional[_Union[Died, _Mapping]] = ..., done: _Optional[_Union[Done, _Mapping]] = ..., tunnel: _Optional[_Union[Tunnel, _Mapping]] = ..., artifact: _Optional[_Union[Artifact, _Mapping]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., withdrawal: _Optional[_Union[Withdrawal, _Mapping]] = ..., program: _Optional[_Union[ProgramEvent, _Mapping]] = ..., snapshot_done: _Optional[_Union[SnapshotDone, _Mapping]] = ..., stats: _Optional[_Union[Stats, _Mapping]] = ..., more_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., files_unchanged: bool = ..., output: _Optional[_Iterable[_Union[Output, _Mapping]]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("protocol", "max_output", "max_transfer", "env", "max_tunnels", "mounts", "checkpoints", "writes_back", "max_tool_concurrency", "max_processes", "for_trials", "workdir")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    MAX_TRANSFER_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    MAX_TUNNELS_FIELD_NUMBER: _ClassVar[int]
    MOUNTS_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINTS_FIELD_NUMBER: _ClassVar[int]
    WRITES_BACK_FIELD_NUMBER: _ClassVar[int]
    MAX_TOOL_CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    MAX_PROCESSES_FIELD_NUMBER: _ClassVar[int]
    FOR_TRIALS_FIELD_NUMBER: _ClassVar[int]
    WORKDIR_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    max_output: int
    max_transfer: int
    env: _containers.RepeatedScalarFieldContainer[str]
    max_tunnels: int
    mounts: _containers.RepeatedScalarFieldContainer[str]
    checkpoints: bool
    writes_back: bool
    max_tool_concurrency: int
    max_processes: int
    for_trials: bool
    workdir: str
    def __init__(self, protocol: _Optional[int] = ..., max_output: _Optional[int] = ..., max_transfer: _Optional[int] = ..., env: _Optional[_Iterable[str]] = ..., max_tunnels: _Optional[int] = ..., mounts: _Optional[_Iterable[str]] = ..., checkpoints: bool = ..., writes_back: bool = ..., max_tool_concurrency: _Optional[int] = ..., max_processes: _Optional[int] = ..., for_trials: bool = ..., workdir: _Optional[str] = ...) -> None: ...

class Preload(_message.Message):
    __slots__ = ("modules",)
    MODULES_FIELD_NUMBER: _ClassVar[int]
    modules: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, modules: _Optional[_Iterable[str]] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("lifetime_ms", "tools", "authorities", "env", "omits_final_answer")
    LIFETIME_MS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    AUTHORITIES_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    OMITS_FINAL_ANSWER_FIELD_NUMBER: _ClassVar[int]
    lifetime_ms: int
    tools: _containers.RepeatedCompositeFieldContainer[ToolStub]
    authorities: bytes
    env: _containers.RepeatedScalarFieldContainer[str]
    omits_final_answer: bool
    def __init__(self, lifetime_ms: _Optional[int] = ..., tools: _Optional[_Iterable[_Union[ToolStub, _Mapping]]] = ..., authorities: _Optional[bytes] = ..., env: _Optional[_Iterable[str]] = ..., omits_final_answer: bool = ...) -> None: ...

class ToolStub(_message.Message):
    __slots__ = ("name", "doc", "answers", "signature", "max_concurrency", "is_builtin", "file_arguments")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DOC_FIELD_NUMBER: _ClassVar[int]
    ANSWERS_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    MAX_CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    IS_BUILTIN_FIELD_NUMBER: _ClassVar[int]
    FILE_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    doc: str
    answers: bool
    signature: str
    max_concurrency: int
    is_builtin: bool
    file_arguments: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., doc: _Optional[str] = ..., answers: bool = ..., signature: _Optional[str] = ..., max_concurrency: _Optional[int] = ..., is_builtin: bool = ..., file_arguments: _Optional[_Iterable[str]] = ...) -> None: ...

class Ready(_message.Message):
    __slots__ = ("protocol", "source_digest", "python_version", "packages", "confinement", "mounts", "programs")
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    SOURCE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    PYTHON_VERSION_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    CONFINEMENT_FIELD_NUMBER: _ClassVar[int]
    MOUNTS_FIELD_NUMBER: _ClassVar[int]
    PROGRAMS_FIELD_NUMBER: _ClassVar[int]
    protocol: int
    source_digest: str
    python_version: str
    packages: _containers.RepeatedScalarFieldContainer[str]
    confinement: Confinement
    mounts: _containers.RepeatedCompositeFieldContainer[Mount]
    programs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, protocol: _Optional[int] = ..., source_digest: _Optional[str] = ..., python_version: _Optional[str] = ..., packages: _Optional[_Iterable[str]] = ..., confinement: _Optional[_Union[Confinement, _Mapping]] = ..., mounts: _Optional[_Iterable[_Union[Mount, _Mapping]]] = ..., programs: _Optional[_Iterable[str]] = ...) -> None: ...

class Mount(_message.Message):
    __slots__ = ("path", "device", "inode", "modified_ns")
    PATH_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    INODE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_NS_FIELD_NUMBER: _ClassVar[int]
    path: str
    device: int
    inode: int
    modified_ns: int
    def __init__(self, path: _Optional[str] = ..., device: _Optional[int] = ..., inode: _Optional[int] = ..., modified_ns: _Optional[int] = ...) -> None: ...

class Confinement(_message.Message):
    __slots__ = ("uid", "capabilities", "no_new_privileges", "seccomp", "interfaces", "memory", "can_swap", "millicpus", "processes", "writable_mounts", "permissions", "gvisor", "open_files", "no_loopback")
    UID_FIELD_NUMBER: _ClassVar[int]
    CAPABILITIES_FIELD_NUMBER: _ClassVar[int]
    NO_NEW_PRIVILEGES_FIELD_NUMBER: _ClassVar[int]
    SECCOMP_FIELD_NUMBER: _ClassVar[int]
    INTERFACES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    CAN_SWAP_FIELD_NUMBER: _ClassVar[int]
    MILLICPUS_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    WRITABLE_MOUNTS_FIELD_NUMBER: _ClassVar[int]
    PERMISSIONS_FIELD_NUMBER: _ClassVar[int]
    GVISOR_FIELD_NUMBER: _ClassVar[int]
    OPEN_FILES_FIELD_NUMBER: _ClassVar[int]
    NO_LOOPBACK_FIELD_NUMBER: _ClassVar[int]
    uid: int
    capabilities: int
    no_new_privileges: bool
    seccomp: bool
    interfaces: _containers.RepeatedScalarFieldContainer[str]
    memory: int
    can_swap: bool
    millicpus: int
    processes: int
    writable_mounts: _containers.RepeatedCompositeFieldContainer[WritableMount]
    permissions: _containers.RepeatedScalarFieldContainer[str]
    gvisor: bool
    open_files: int
    no_loopback: bool
    def __init__(self, uid: _Optional[int] = ..., capabilities: _Optional[int] = ..., no_new_privileges: bool = ..., seccomp: bool = ..., interfaces: _Optional[_Iterable[str]] = ..., memory: _Optional[int] = ..., can_swap: bool = ..., millicpus: _Optional[int] = ..., processes: _Optional[int] = ..., writable_mounts: _Optional[_Iterable[_Union[WritableMount, _Mapping]]] = ..., permissions: _Optional[_Iterable[str]] = ..., gvisor: bool = ..., open_files: _Optional[int] = ..., no_loopback: bool = ...) -> None: ...

class WritableMount(_message.Message):
    __slots__ = ("path", "filesystem", "size")
    PATH_FIELD_NUMBER: _ClassVar[int]
    FILESYSTEM_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    path: str
    filesystem: str
    size: int
    def __init__(self, path: _Optional[str] = ..., filesystem: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Payload(_message.Message):
    __slots__ = ("inline", "chunked_size")
    INLINE_FIELD_NUMBER: _ClassVar[int]
    CHUNKED_SIZE_FIELD_NUMBER: _ClassVar[int]
    inline: bytes
    chunked_size: int
    def __init__(self, inline: _Optional[bytes] = ..., chunked_size: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("offset", "data")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    offset: int
    data: bytes
    def __init__(self, offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("type", "message", "traceback", "errno")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    ERRNO_FIELD_NUMBER: _ClassVar[int]
    type: str
    message: str
    traceback: str
    errno: str
    def __init__(self, type: _Optional[str] = ..., message: _Optional[str] = ..., traceback: _Optional[str] = ..., errno: _Optional[str] = ...) -> None: ...

class Done(_message.Message):
    __slots__ = ("value", "error")
    VALUE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    value: Payload
    error: Error
    def __init__(self, value: _Optional[_Union[Payload, _Mapping]] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Run(_message.Message):
    __slots__ = ("step", "code", "variables", "timeout_ms", "as_script", "has_stdin", "for_agent")
    STEP_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    AS_SCRIPT_FIELD_NUMBER: _ClassVar[int]
    HAS_STDIN_FIELD_NUMBER: _ClassVar[int]
    FOR_AGENT_FIELD_NUMBER: _ClassVar[int]
    step: int
    code: bytes
    variables: Payload
    timeout_ms: int
    as_script: bool
    has_stdin: bool
    for_agent: bool
    def __init__(self, step: _Optional[int] = ..., code: _Optional[bytes] = ..., variables: _Optional[_Union[Payload, _Mapping]] = ..., timeout_ms: _Optional[int] = ..., as_script: bool = ..., has_stdin: bool = ..., for_agent: bool = ...) -> None: ...

class Deadline(_message.Message):
    __slots__ = ("step", "remaining_ms")
    STEP_FIELD_NUMBER: _ClassVar[int]
    REMAINING_MS_FIELD_NUMBER: _ClassVar[int]
    step: int
    remaining_ms: int
    def __init__(self, step: _Optional[int] = ..., remaining_ms: _Optional[int] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("is_stderr", "skipped", "data")
    IS_STDERR_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    is_stderr: bool
    skipped: int
    data: bytes
    def __init__(self, is_stderr: bool = ..., skipped: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class ToolCall(_message.Message):
    __slots__ = ("call", "name", "arguments")
    CALL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    call: int
    name: str
    arguments: Payload
    def __init__(self, call: _Optional[int] = ..., name: _Optional[str] = ..., arguments: _Optional[_Union[Payload, _Mapping]] = ...) -> None: ...

class Withdrawal(_message.Message):
    __slots__ = ("call",)
    CALL_FIELD_NUMBER: _ClassVar[int]
    call: int
    def __init__(self, call: _Optional[int] = ...) -> None: ...

class ToolReply(_message.Message):
    __slots__ = ("step", "call", "value", "raised")
    STEP_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    RAISED_FIELD_NUMBER: _ClassVar[int]
    step: int
    call: int
    value: Payload
    raised: bool
    def __init__(self, step: _Optional[int] = ..., call: _Optional[int] = ..., value: _Optional[_Union[Payload, _Mapping]] = ..., raised: bool = ...) -> None: ...

class Answer(_message.Message):
    __slots__ = ("arguments",)
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    arguments: Payload
    def __init__(self, arguments: _Optional[_Union[Payload, _Mapping]] = ...) -> None: ...

class Artifact(_message.Message):
    __slots__ = ("mime", "data", "is_value")
    MIME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    IS_VALUE_FIELD_NUMBER: _ClassVar[int]
    mime: str
    data: bytes
    is_value: bool
    def __init__(self, mime: _Optional[str] = ..., data: _Optional[bytes] = ..., is_value: bool = ...) -> None: ...

class Finished(_message.Message):
    __slots__ = ("step", "error", "text", "value", "value_held", "value_problem", "out_of_memory", "dropped_artifacts", "not_run", "overran", "exit", "screen", "deleted", "assigned")
    STEP_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    VALUE_HELD_FIELD_NUMBER: _ClassVar[int]
    VALUE_PROBLEM_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    DROPPED_ARTIFACTS_FIELD_NUMBER: _ClassVar[int]
    NOT_RUN_FIELD_NUMBER: _ClassVar[int]
    OVERRAN_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    SCREEN_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    ASSIGNED_FIELD_NUMBER: _ClassVar[int]
    step: int
    error: Error
    text: str
    value: Payload
    value_held: bool
    value_problem: str
    out_of_memory: bool
    dropped_artifacts: int
    not_run: bool
    overran: bool
    exit: Exit
    screen: Screen
    deleted: _containers.RepeatedScalarFieldContainer[str]
    assigned: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, step: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., text: _Optional[str] = ..., value: _Optional[_Union[Payload, _Mapping]] = ..., value_held: bool = ..., value_problem: _Optional[str] = ..., out_of_memory: bool = ..., dropped_artifacts: _Optional[int] = ..., not_run: bool = ..., overran: bool = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., screen: _Optional[_Union[Screen, _Mapping]] = ..., deleted: _Optional[_Iterable[str]] = ..., assigned: _Optional[_Iterable[str]] = ...) -> None: ...

class Screen(_message.Message):
    __slots__ = ("displays", "stdout_cleared", "stderr_cleared", "hides_value", "dropped_texts")
    DISPLAYS_FIELD_NUMBER: _ClassVar[int]
    STDOUT_CLEARED_FIELD_NUMBER: _ClassVar[int]
    STDERR_CLEARED_FIELD_NUMBER: _ClassVar[int]
    HIDES_VALUE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_TEXTS_FIELD_NUMBER: _ClassVar[int]
    displays: _containers.RepeatedCompositeFieldContainer[Display]
    stdout_cleared: int
    stderr_cleared: int
    hides_value: bool
    dropped_texts: int
    def __init__(self, displays: _Optional[_Iterable[_Union[Display, _Mapping]]] = ..., stdout_cleared: _Optional[int] = ..., stderr_cleared: _Optional[int] = ..., hides_value: bool = ..., dropped_texts: _Optional[int] = ...) -> None: ...

class Display(_message.Message):
    __slots__ = ("position", "text", "is_image")
    POSITION_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    IS_IMAGE_FIELD_NUMBER: _ClassVar[int]
    position: int
    text: str
    is_image: bool
    def __init__(self, position: _Optional[int] = ..., text: _Optional[str] = ..., is_image: bool = ...) -> None: ...

class Exit(_message.Message):
    __slots__ = ("code",)
    CODE_FIELD_NUMBER: _ClassVar[int]
    code: int
    def __init__(self, code: _Optional[int] = ...) -> None: ...

class Died(_message.Message):
    __slots__ = ("step", "out_of_memory", "cause", "before_step", "restored_step", "exit", "losses", "hung")
    STEP_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    BEFORE_STEP_FIELD_NUMBER: _ClassVar[int]
    RESTORED_STEP_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    HUNG_FIELD_NUMBER: _ClassVar[int]
    step: int
    out_of_memory: bool
    cause: str
    before_step: bool
    restored_step: int
    exit: Exit
    losses: Losses
    hung: bool
    def __init__(self, step: _Optional[int] = ..., out_of_memory: bool = ..., cause: _Optional[str] = ..., before_step: bool = ..., restored_step: _Optional[int] = ..., exit: _Optional[_Union[Exit, _Mapping]] = ..., losses: _Optional[_Union[Losses, _Mapping]] = ..., hung: bool = ...) -> None: ...

class Losses(_message.Message):
    __slots__ = ("variables", "written_files", "locked_files", "threads")
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_FILES_FIELD_NUMBER: _ClassVar[int]
    LOCKED_FILES_FIELD_NUMBER: _ClassVar[int]
    THREADS_FIELD_NUMBER: _ClassVar[int]
    variables: _containers.RepeatedScalarFieldContainer[str]
    written_files: _containers.RepeatedScalarFieldContainer[str]
    locked_files: _containers.RepeatedScalarFieldContainer[str]
    threads: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, variables: _Optional[_Iterable[str]] = ..., written_files: _Optional[_Iterable[str]] = ..., locked_files: _Optional[_Iterable[str]] = ..., threads: _Optional[_Iterable[str]] = ...) -> None: ...

class FetchValue(_message.Message):
    __slots__ = ("step",)
    STEP_FIELD_NUMBER: _ClassVar[int]
    step: int
    def __init__(self, step: _Optional[int] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("step", "kill", "program")
    STEP_FIELD_NUMBER: _ClassVar[int]
    KILL_FIELD_NUMBER: _ClassVar[int]
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    step: int
    kill: bool
    program: int
    def __init__(self, step: _Optional[int] = ..., kill: bool = ..., program: _Optional[int] = ...) -> None: ...

class StopReply(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StartProgram(_message.Message):
    __slots__ = ("program", "arguments", "in_shell", "cwd", "env", "timeout_ms", "cpu_time_us", "memory", "max_output", "input", "input_size", "trial", "in_background", "streams_output")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    IN_SHELL_FIELD_NUMBER: _ClassVar[int]
    CWD_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_US_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    MAX_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    TRIAL_FIELD_NUMBER: _ClassVar[int]
    IN_BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    STREAMS_OUTPUT_FIELD_NUMBER: _ClassVar[int]
    program: int
    arguments: _containers.RepeatedScalarFieldContainer[bytes]
    in_shell: bool
    cwd: bytes
    env: _containers.RepeatedScalarFieldContainer[bytes]
    timeout_ms: int
    cpu_time_us: int
    memory: int
    max_output: int
    input: Input
    input_size: int
    trial: Trial
    in_background: bool
    streams_output: bool
    def __init__(self, program: _Optional[int] = ..., arguments: _Optional[_Iterable[bytes]] = ..., in_shell: bool = ..., cwd: _Optional[bytes] = ..., env: _Optional[_Iterable[bytes]] = ..., timeout_ms: _Optional[int] = ..., cpu_time_us: _Optional[int] = ..., memory: _Optional[int] = ..., max_output: _Optional[int] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., input_size: _Optional[int] = ..., trial: _Optional[_Union[Trial, _Mapping]] = ..., in_background: bool = ..., streams_output: bool = ...) -> None: ...

class OutputCredit(_message.Message):
    __slots__ = ("program", "size")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    program: int
    size: int
    def __init__(self, program: _Optional[int] = ..., size: _Optional[int] = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("file_name", "source", "builds", "as_script", "idle_ms", "converses")
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    BUILDS_FIELD_NUMBER: _ClassVar[int]
    AS_SCRIPT_FIELD_NUMBER: _ClassVar[int]
    IDLE_MS_FIELD_NUMBER: _ClassVar[int]
    CONVERSES_FIELD_NUMBER: _ClassVar[int]
    file_name: str
    source: bytes
    builds: bool
    as_script: bool
    idle_ms: int
    converses: bool
    def __init__(self, file_name: _Optional[str] = ..., source: _Optional[bytes] = ..., builds: bool = ..., as_script: bool = ..., idle_ms: _Optional[int] = ..., converses: bool = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("program", "data", "last")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    program: int
    data: bytes
    last: bool
    def __init__(self, program: _Optional[int] = ..., data: _Optional[bytes] = ..., last: bool = ...) -> None: ...

class ProgramEvent(_message.Message):
    __slots__ = ("program", "output", "wants_input", "exit", "pid")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    WANTS_INPUT_FIELD_NUMBER: _ClassVar[int]
    EXIT_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    program: int
    output: _containers.RepeatedCompositeFieldContainer[Output]
    wants_input: bool
    exit: ProgramExit
    pid: int
    def __init__(self, program: _Optional[int] = ..., output: _Optional[_Iterable[_Union[Output, _Mapping]]] = ..., wants_input: bool = ..., exit: _Optional[_Union[ProgramExit, _Mapping]] = ..., pid: _Optional[int] = ...) -> None: ...

class ProgramExit(_message.Message):
    __slots__ = ("code", "signal", "cpu_time_us", "peak_memory", "timed_out", "out_of_memory", "saw_oom_kill", "errno", "left_running", "crowded_out", "lost", "idled")
    CODE_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_US_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    OUT_OF_MEMORY_FIELD_NUMBER: _ClassVar[int]
    SAW_OOM_KILL_FIELD_NUMBER: _ClassVar[int]
    ERRNO_FIELD_NUMBER: _ClassVar[int]
    LEFT_RUNNING_FIELD_NUMBER: _ClassVar[int]
    CROWDED_OUT_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    IDLED_FIELD_NUMBER: _ClassVar[int]
    code: int
    signal: int
    cpu_time_us: int
    peak_memory: int
    timed_out: bool
    out_of_memory: bool
    saw_oom_kill: bool
    errno: str
    left_running: int
    crowded_out: int
    lost: bool
    idled: bool
    def __init__(self, code: _Optional[int] = ..., signal: _Optional[int] = ..., cpu_time_us: _Optional[int] = ..., peak_memory: _Optional[int] = ..., timed_out: bool = ..., out_of_memory: bool = ..., saw_oom_kill: bool = ..., errno: _Optional[str] = ..., left_running: _Optional[int] = ..., crowded_out: _Optional[int] = ..., lost: bool = ..., idled: bool = ...) -> None: ...

class SnapshotTask(_message.Message):
    __slots__ = ("restores", "folders", "granted", "copies", "avoided", "classes", "memory", "number", "timeout_ms", "step", "max_size", "max_size_field", "reseeds")
    RESTORES_FIELD_NUMBER: _ClassVar[int]
    FOLDERS_FIELD_NUMBER: _ClassVar[int]
    GRANTED_FIELD_NUMBER: _ClassVar[int]
    COPIES_FIELD_NUMBER: _ClassVar[int]
    AVOIDED_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_NUMBER: _ClassVar[int]
    MAX_SIZE_FIELD_FIELD_NUMBER: _ClassVar[int]
    RESEEDS_FIELD_NUMBER: _ClassVar[int]
    restores: bool
    folders: _containers.RepeatedScalarFieldContainer[str]
    granted: _containers.RepeatedScalarFieldContainer[str]
    copies: _containers.RepeatedScalarFieldContainer[str]
    avoided: _containers.RepeatedScalarFieldContainer[str]
    classes: _containers.RepeatedScalarFieldContainer[str]
    memory: int
    number: int
    timeout_ms: int
    step: int
    max_size: int
    max_size_field: str
    reseeds: bool
    def __init__(self, restores: bool = ..., folders: _Optional[_Iterable[str]] = ..., granted: _Optional[_Iterable[str]] = ..., copies: _Optional[_Iterable[str]] = ..., avoided: _Optional[_Iterable[str]] = ..., classes: _Optional[_Iterable[str]] = ..., memory: _Optional[int] = ..., number: _Optional[int] = ..., timeout_ms: _Optional[int] = ..., step: _Optional[int] = ..., max_size: _Optional[int] = ..., max_size_field: _Optional[str] = ..., reseeds: bool = ...) -> None: ...

class GiveWay(_message.Message):
    __slots__ = ("number",)
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    number: int
    def __init__(self, number: _Optional[int] = ...) -> None: ...

class SnapshotDone(_message.Message):
    __slots__ = ("number", "error", "skipped", "variables", "gave_way")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    VARIABLES_FIELD_NUMBER: _ClassVar[int]
    GAVE_WAY_FIELD_NUMBER: _ClassVar[int]
    number: int
    error: Error
    skipped: _containers.RepeatedCompositeFieldContainer[Named]
    variables: _containers.RepeatedCompositeFieldContainer[Named]
    gave_way: bool
    def __init__(self, number: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., skipped: _Optional[_Iterable[_Union[Named, _Mapping]]] = ..., variables: _Optional[_Iterable[_Union[Named, _Mapping]]] = ..., gave_way: bool = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("label",)
    LABEL_FIELD_NUMBER: _ClassVar[int]
    label: str
    def __init__(self, label: _Optional[str] = ...) -> None: ...

class Named(_message.Message):
    __slots__ = ("name", "text")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    name: str
    text: str
    def __init__(self, name: _Optional[str] = ..., text: _Optional[str] = ...) -> None: ...

class GetStats(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Stats(_message.Message):
    __slots__ = ("memory", "peak_memory", "cpu_time_us", "processes")
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_US_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    memory: int
    peak_memory: int
    cpu_time_us: int
    processes: int
    def __init__(self, memory: _Optional[int] = ..., peak_memory: _Optional[int] = ..., cpu_time_us: _Optional[int] = ..., processes: _Optional[int] = ...) -> None: ...

class Tunnel(_message.Message):
    __slots__ = ("id", "data", "credit", "close")
    ID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    id: int
    data: bytes
    credit: int
    close: bool
    def __init__(self, id: _Optional[int] = ..., data: _Optional[bytes] = ..., credit: _Optional[int] = ..., close: bool = ...) -> None: ...

class FilePieces(_message.Message):
    __slots__ = ("pieces",)
    PIECES_FIELD_NUMBER: _ClassVar[int]
    pieces: _containers.RepeatedCompositeFieldContainer[FilePiece]
    def __init__(self, pieces: _Optional[_Iterable[_Union[FilePiece, _Mapping]]] = ...) -> None: ...

class FilePiece(_message.Message):
    __slots__ = ("path", "offset", "data", "last", "mode", "overwrites", "modified_ns")
    PATH_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    OVERWRITES_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_NS_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    offset: int
    data: bytes
    last: bool
    mode: int
    overwrites: bool
    modified_ns: int
    def __init__(self, path: _Optional[bytes] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ..., last: bool = ..., mode: _Optional[int] = ..., overwrites: bool = ..., modified_ns: _Optional[int] = ...) -> None: ...

class EndUpload(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class RemoveFiles(_message.Message):
    __slots__ = ("paths",)
    PATHS_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, paths: _Optional[_Iterable[bytes]] = ...) -> None: ...

class GetFile(_message.Message):
    __slots__ = ("path", "limit", "is_answer")
    PATH_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    IS_ANSWER_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    limit: int
    is_answer: bool
    def __init__(self, path: _Optional[bytes] = ..., limit: _Optional[int] = ..., is_answer: bool = ...) -> None: ...

class GetFiles(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[GetFile]
    def __init__(self, files: _Optional[_Iterable[_Union[GetFile, _Mapping]]] = ...) -> None: ...

class ListFiles(_message.Message):
    __slots__ = ("paths", "after_stop", "skipped", "without_digests", "excluded", "inodes", "only_changes")
    PATHS_FIELD_NUMBER: _ClassVar[int]
    AFTER_STOP_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_DIGESTS_FIELD_NUMBER: _ClassVar[int]
    EXCLUDED_FIELD_NUMBER: _ClassVar[int]
    INODES_FIELD_NUMBER: _ClassVar[int]
    ONLY_CHANGES_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[str]
    after_stop: bool
    skipped: _containers.RepeatedScalarFieldContainer[str]
    without_digests: bool
    excluded: _containers.RepeatedScalarFieldContainer[str]
    inodes: _containers.RepeatedScalarFieldContainer[str]
    only_changes: bool
    def __init__(self, paths: _Optional[_Iterable[str]] = ..., after_stop: bool = ..., skipped: _Optional[_Iterable[str]] = ..., without_digests: bool = ..., excluded: _Optional[_Iterable[str]] = ..., inodes: _Optional[_Iterable[str]] = ..., only_changes: bool = ...) -> None: ...

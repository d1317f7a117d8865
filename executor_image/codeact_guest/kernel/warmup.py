"""Goes through the motions of a step, so that the next real one finds its code and pages ready."""

import io

from codeact_guest.kernel.notebook import cell
from codeact_guest.kernel.notebook.display import Displayer
from codeact_proto import codec, plain_wire
from codeact_proto.call_slots import CallSlots
from codeact_proto.preview import preview
from codeact_proto.v1.plain import Finished, GuestMessage, HostMessage, Payload, Run

_CODE = "total = sum(range(10))\nprint(total, file=sink)\n[total, len(str(total))]"
_LIMIT = 10_000
_BUILTINS = {one.__name__: one for one in (sum, range, print, len, str)}


def warm_up() -> None:
    request = HostMessage(run=Run(1, _CODE.encode(), Payload(), 1000))
    plain_wire.parse(HostMessage, plain_wire.serialize(request))
    CallSlots(1, {}, _LIMIT)
    Displayer()
    sink = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    # With builtins of its own, since a step may have replaced the real ones.
    value, _ = cell.execute(_CODE, 0, {"sink": sink, "__builtins__": dict(_BUILTINS)})
    data = bytes(codec.encode(value, _LIMIT))
    codec.decode(data, _LIMIT)
    finished = Finished(1, text=preview(value, _LIMIT), value=Payload(data))
    plain_wire.serialize(GuestMessage(finished=finished))

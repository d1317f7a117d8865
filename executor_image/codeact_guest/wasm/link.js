// The guest's end of the channel: /dev/host for the kernel, captured output, and the stop flag.

const INTERRUPT = 2; // SIGINT
const WANTS_INPUT = 10; // SIGUSR1
const CHUNK_SIZE = 1 << 20;
const POLL_MS = 5;

function send(bytes) {
  for (let sent = 0; sent < bytes.length; ) sent += Deno.stdout.writeSync(bytes.subarray(sent));
}

function varint(number) {
  const bytes = [];
  for (; number >= 128; number = Math.floor(number / 128)) bytes.push((number % 128) + 128);
  return [...bytes, number];
}

// Like capture.py. It is here because Python cannot be called in the middle of its own write, and
// output must leave at once, in case the step never returns.
class Capture {
  constructor(isStderr, limit) {
    Object.assign(this, { isStderr, limit });
    this.reset();
  }

  reset() {
    Object.assign(this, { room: this.limit + 1, tail: [], tailSize: 0, skipped: 0, written: 0 });
  }

  write(bytes) {
    this.written += bytes.length;
    const live = bytes.subarray(0, this.room);
    this.room -= live.length;
    this.sendOutput(live, 0);
    if (live.length < bytes.length) {
      const kept = bytes.slice(Math.max(live.length, bytes.length - (this.limit >>> 1)));
      this.skipped += bytes.length - live.length - kept.length;
      this.tail.push(kept);
      this.tailSize += kept.length;
      if (this.tailSize > this.limit || this.tail.length > 4096 + (this.limit >>> 8)) this.trim();
    }
    return bytes.length;
  }

  trim() {
    const whole = new Uint8Array(this.tailSize);
    this.tail.reduce((offset, piece) => (whole.set(piece, offset), offset + piece.length), 0);
    const kept = whole.subarray(Math.max(0, whole.length - (this.limit >>> 1)));
    this.skipped += whole.length - kept.length;
    Object.assign(this, { tail: [kept], tailSize: kept.length });
    return kept;
  }

  end() {
    if (this.tailSize) this.sendOutput(this.trim(), this.skipped);
    this.reset();
  }

  // A framed GuestMessage{output: Output{is_stderr, skipped, data}}.
  sendOutput(bytes, skipped) {
    for (let offset = 0; offset < bytes.length; offset += CHUNK_SIZE) {
      const data = bytes.subarray(offset, offset + CHUNK_SIZE);
      const fields = [8, +this.isStderr, 16, ...varint(offset ? 0 : skipped), 26, ...varint(data.length)];
      const head = [122, ...varint(fields.length + data.length), ...fields];
      const frame = new Uint8Array(4 + head.length + data.length);
      new DataView(frame.buffer).setUint32(0, frame.length - 4);
      frame.set(head, 4);
      frame.set(data, 4 + head.length);
      send(frame);
    }
  }
}

export class Link {
  step = 0;
  captures = [];
  #input = new Uint8Array();
  #hasMoreInput = false;
  #wantsInput = false;
  #flag = new DataView(new ArrayBuffer(8));
  #alarm = new Int32Array(new SharedArrayBuffer(4));

  // The host writes two numbers into `stopFile`: a step to interrupt, and how many frames it has
  // sent. Stdin could not serve: it cannot be read without blocking.
  constructor(pyodide, stopFile) {
    this.stopFile = stopFile;
    const { FS } = pyodide;
    const device = FS.makedev(80, 0);
    const view = (heap, offset, size) => new Uint8Array(heap.buffer, heap.byteOffset + offset, size);
    FS.registerDevice(device, {
      read: (_, heap, offset, size) => Deno.stdin.readSync(view(heap, offset, size)) ?? Deno.exit(0),
      write: (_, heap, offset, size) => (send(view(heap, offset, size)), size),
    });
    FS.mkdev("/dev/host", 0o666, device);

    const capture = (index) => ({
      write: (bytes) => (this.step ? this.captures[index].write(bytes) : bytes.length),
    });
    pyodide.setStdin({ read: (buffer) => this.#readInput(buffer) });
    pyodide.setStdout(capture(0));
    pyodide.setStderr(capture(1));

    // Python asks every few dozen instructions, so even the clock is read only now and then.
    let asked = 0;
    let due = 0;
    const poll = () => {
      if (this.#wantsInput) return (this.#wantsInput = false), WANTS_INPUT;
      if (++asked % 16 || performance.now() < due) return 0;
      due = performance.now() + POLL_MS;
      return this.takeInterrupt() ? INTERRUPT : 0;
    };
    pyodide.setInterruptBuffer({
      get 0() {
        return poll();
      },
      set 0(_) {},
    });
  }

  limitOutput(limit) {
    this.captures = [new Capture(false, limit), new Capture(true, limit)];
  }

  giveInput(bytes, hasMore) {
    this.#input = bytes;
    this.#hasMoreInput = hasMore;
  }

  // Python cannot be called from here. So the read is interrupted, a signal's handler gets more
  // from the host, and Python reads again.
  #readInput(buffer) {
    if (!this.#input.length && this.#hasMoreInput) {
      this.#wantsInput = true;
      throw { code: "EINTR" };
    }
    const piece = this.#input.subarray(0, buffer.length);
    buffer.set(piece);
    this.#input = this.#input.subarray(piece.length);
    return piece.length;
  }

  beginStep(step) {
    this.step = this.interruptible = step;
  }

  endStep() {
    for (const capture of this.captures) capture.end();
    this.step = this.interruptible = 0;
  }

  #read(offset) {
    this.stopFile.seekSync(offset, Deno.SeekMode.Start);
    this.stopFile.readSync(new Uint8Array(this.#flag.buffer));
    return Number(this.#flag.getBigUint64(0));
  }

  framesSent() {
    return this.#read(8);
  }

  takeInterrupt() {
    if (!this.interruptible || this.#read(0) !== this.interruptible) return false;
    this.interruptible = 0;
    return true;
  }

  // Returns whether the step was interrupted.
  sleep(milliseconds) {
    const end = performance.now() + milliseconds;
    while (!this.takeInterrupt()) {
      const left = end - performance.now();
      if (left <= 0) return false;
      Atomics.wait(this.#alarm, 0, 0, Math.min(left, 4 * POLL_MS));
    }
    return true;
  }
}

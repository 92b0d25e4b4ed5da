"""The benchmark's clients. Each prints one number."""

import shutil, statistics, subprocess, sys, time

from probe import client_hello, connect


def start_up(program, *arguments):
    """Milliseconds from start to exit."""
    command, times = [shutil.which(program), *arguments], []
    for _ in range(21):
        start = time.perf_counter()
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def download(name, host, port):
    """Gigabytes a second, over one second."""
    hello, buffer, total = client_hello(name), bytearray(1 << 20), 0
    with connect(host, int(port)) as stream:
        stream.settimeout(None)
        stream.sendall(hello)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < 1:
            length = stream.recv_into(buffer)
            assert length, "the stream ended early"
            total += length
    return total / elapsed / 1e9


print({"start-up": start_up, "download": download}[sys.argv[1]](*sys.argv[2:]))

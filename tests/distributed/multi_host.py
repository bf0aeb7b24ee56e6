#!/usr/bin/env python3
"""Runs `gradgraph train` on three hosts, with delayed and with cut links. It needs root.

    ./dev exec tests/distributed/multi_host.py build [SCENARIO...]

Each host is a network namespace whose only interface is a TUN device. This process relays the
packets between the devices, and delays or drops them. It removes all that it creates.
"""

import argparse
import collections
import contextlib
import ctypes
import fcntl
import os
import re
import select
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from pathlib import Path

ADDRESSES = ["10.77.0.1", "10.77.0.2", "10.77.0.3"]
NAMESPACE_PREFIX = f"gradgraph-{os.getpid()}-"
DEFAULT_HEARTBEAT_TIMEOUT = 30
# From <sched.h> and <linux/if_tun.h>.
CLONE_NEWNET = 0x40000000
TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000

# Replaces ssh: runs a command in the namespace of an address, which is also its host name.
LAUNCH_AGENT = f"""#!/bin/sh
address=$1
shift
exec ip netns exec {NAMESPACE_PREFIX}$address unshare --uts sh -c "hostname $address; $*"
"""
TRAIN_ARGUMENTS = (
    "train model.gg --loss loss --input x=x.npy --input y=y.npy --optimizer momentum "
    "--batch-size 7 --save out.gg --distributed"
)


def run_ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def enter_namespace(namespace_file):
    if ctypes.CDLL(None, use_errno=True).setns(namespace_file.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns failed")


def signal_host(address, signal_number, program=None):
    for process_id in run_ip("netns", "pids", NAMESPACE_PREFIX + address).split():
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            if program in (None, Path(f"/proc/{process_id}/comm").read_text().strip()):
                os.kill(int(process_id), signal_number)


def create_host(address, cleanup):
    """Returns the descriptor of the host's TUN device."""
    namespace = NAMESPACE_PREFIX + address
    run_ip("netns", "add", namespace)
    cleanup.callback(run_ip, "netns", "delete", namespace)
    cleanup.callback(signal_host, address, signal.SIGKILL)
    # A device belongs to the namespace in which its descriptor was opened.
    with open("/proc/thread-self/ns/net") as original, open(f"/run/netns/{namespace}") as created:
        enter_namespace(created)
        try:
            device = os.open("/dev/net/tun", os.O_RDWR)
        finally:
            enter_namespace(original)
    cleanup.callback(os.close, device)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"tun0", IFF_TUN | IFF_NO_PI))
    run_ip("-n", namespace, "address", "add", f"{address}/24", "dev", "tun0")
    for link in ("lo", "tun0"):
        run_ip("-n", namespace, "link", "set", link, "up")
    return device


class Relay(threading.Thread):
    """Forwards IPv4 packets after a delay, and drops those of the cut links without notice."""

    def __init__(self, devices, delay_seconds):
        super().__init__()
        self.devices = devices
        self.delay_seconds = delay_seconds
        self.cut_links = []
        self.is_stopping = False

    def run(self):
        hosts = {socket.inet_aton(address): host for host, address in enumerate(ADDRESSES)}
        queue = collections.deque()
        while not self.is_stopping:
            timeout = max(queue[0][0] - time.monotonic(), 0) if queue else 0.1
            for device in select.select(self.devices, [], [], timeout)[0]:
                packet = os.read(device, 65536)
                destination = hosts.get(packet[16:20]) if packet[0] >> 4 == 4 else None
                link = {self.devices.index(device), destination}
                if destination is not None and link not in self.cut_links:
                    queue.append((time.monotonic() + self.delay_seconds, destination, packet))
            while queue and queue[0][0] <= time.monotonic():
                _, destination, packet = queue.popleft()
                os.write(self.devices[destination], packet)

    def stop(self):
        self.is_stopping = True
        self.join()


def require(condition, message):
    if not condition:
        raise AssertionError(message)


def wait_until(predicate, timeout, description):
    """Returns the seconds that it took."""
    start = time.monotonic()
    while not predicate():
        require(time.monotonic() - start < timeout, f"no {description} within {timeout} s")
        time.sleep(0.05)
    return time.monotonic() - start


class Job:
    """One rank on each host, and mpirun on the first."""

    def __init__(self, options, cleanup):
        self.build_directory = options.build_directory.resolve()
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.heartbeat_timeout = float(
            os.environ.get("GRADGRAPH_HEARTBEAT_TIMEOUT", DEFAULT_HEARTBEAT_TIMEOUT)
        )
        self.relay = Relay([create_host(address, cleanup) for address in ADDRESSES], options.delay)
        self.relay.start()
        cleanup.callback(self.relay.stop)
        self.log_path = self.directory / "log"
        self.log_path.touch()
        self.mpirun = None
        self.run_test_case("writes the inputs of a job")

    def run_test_case(self, name):
        result = subprocess.run(
            [self.build_directory / "gradgraph_mpi_tests", name],
            cwd=self.directory,
            stdout=subprocess.PIPE,
            text=True,
        )
        require(result.returncode == 0, result.stdout)

    def start(self, epoch_count):
        """Returns once the second epoch has ended."""
        agent = self.directory / "launch-agent"
        agent.write_text(LAUNCH_AGENT)
        agent.chmod(0o700)
        command = (
            f"exec mpirun --allow-run-as-root --host {','.join(ADDRESSES)} -n 3 --bind-to none "
            f"--prtemca plm_ssh_agent {agent} --prtemca plm_ssh_no_tree_spawn 1 "
            "--mca pml ob1 --mca btl self,tcp --mca mpi_yield_when_idle 1 "
            f"'{self.build_directory}/gradgraph' {TRAIN_ARGUMENTS} --epochs {epoch_count}"
        )
        with self.log_path.open("w") as log:
            self.mpirun = subprocess.Popen(
                [agent, ADDRESSES[0], command],
                cwd=self.directory,
                env=os.environ | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.directory)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.wait_for_output(r"epoch +2/", 60)

    def wait_for_output(self, pattern, timeout):
        return wait_until(lambda: re.search(pattern, self.log_path.read_text()), timeout, pattern)

    def wait_for_exit(self, timeout):
        return wait_until(lambda: self.mpirun.poll() is not None, timeout, "exit of mpirun")

    def check_saved_state(self):
        wait_until((self.directory / "out.gg").exists, 10, "saved file")
        self.run_test_case("checks the state that a job saved")

    def check_success(self, timeout):
        self.wait_for_exit(timeout)
        require(self.mpirun.returncode == 0, f"mpirun exited with {self.mpirun.returncode}")
        self.check_saved_state()

    def check_timeout(self, suspect_pattern):
        pattern = f"rank {suspect_pattern} on .* has sent no heartbeat.* was saved"
        error_seconds = self.wait_for_output(pattern, self.heartbeat_timeout + 10)
        self.check_saved_state()
        print(f"  error and save after {error_seconds:.1f} s")

    def check_failed_exit(self):
        print(f"  mpirun exited {self.wait_for_exit(self.heartbeat_timeout + 20):.1f} s later")
        require(self.mpirun.returncode != 0, "mpirun exited with 0")


def run_with_delay(job):
    job.start(5)
    job.check_success(60)


def run_with_short_outage(job):
    job.start(10)
    job.relay.cut_links = [{0, 2}, {1, 2}]
    time.sleep(job.heartbeat_timeout / 6)
    require(job.mpirun.poll() is None, "the job ended during the outage")
    job.relay.cut_links = []
    job.check_success(60)


def run_with_cut_link(job):
    job.start(1000000)
    job.relay.cut_links = [{1, 2}]
    job.check_timeout("[12]")
    job.check_failed_exit()


def run_with_isolated_host(job, host):
    job.start(1000000)
    job.relay.cut_links = [{host, other} for other in range(len(ADDRESSES))]
    job.check_timeout("[12]" if host == 0 else host)
    # mpirun now waits for its unreachable daemons until TCP times out. That takes 15 minutes
    # by default.
    setting = "echo 3 >/proc/sys/net/ipv4/tcp_retries2"
    run_ip("netns", "exec", NAMESPACE_PREFIX + ADDRESSES[0], "sh", "-c", setting)
    # PRRTE 3.0 sets no exit status when it loses a daemon before the job has completed.
    job.wait_for_exit(job.heartbeat_timeout + 60)
    print(f"  mpirun exited with {job.mpirun.returncode}")


def run_with_stopped_rank(job):
    job.start(1000000)
    signal_host(ADDRESSES[1], signal.SIGSTOP, "gradgraph-mpi")
    job.check_timeout(1)
    job.check_failed_exit()


def run_with_ctrl_c(job):
    job.start(1000000)
    # The save blocks on a pipe until mpirun has killed the ranks and exited.
    destination = job.directory / "out.gg"
    os.mkfifo(destination)
    job.mpirun.send_signal(signal.SIGINT)
    job.check_failed_exit()
    saved = subprocess.run(["cat", destination], stdout=subprocess.PIPE, timeout=30).stdout
    destination.unlink()
    destination.write_bytes(saved)
    job.check_saved_state()


SCENARIOS = {
    "delay": run_with_delay,
    "short-outage": run_with_short_outage,
    "cut-link": run_with_cut_link,
    "isolated-host": lambda job: run_with_isolated_host(job, 2),
    "isolated-first-host": lambda job: run_with_isolated_host(job, 0),
    "stopped-rank": run_with_stopped_rank,
    "ctrl-c": run_with_ctrl_c,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build_directory", type=Path)
    parser.add_argument("scenarios", nargs="*", help=f"the default is all: {', '.join(SCENARIOS)}")
    parser.add_argument("--delay", type=float, default=0.005, help="seconds in each direction")
    options = parser.parse_args()
    for name in set(options.scenarios) - set(SCENARIOS):
        parser.error(f"'{name}' is not a scenario")
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    for name in options.scenarios or SCENARIOS:
        print(name, flush=True)
        with contextlib.ExitStack() as cleanup:
            job = Job(options, cleanup)
            try:
                SCENARIOS[name](job)
            except AssertionError:
                print(job.log_path.read_text()[-3000:])
                raise
        print("  passed")


if __name__ == "__main__":
    main()

"""Two `jax.distributed` processes with two devices each, on loopback. Each runs this file."""

import functools
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.multihost_utils import process_allgather
from meshes import assert_same, is_split, mesh_of, put, run, two_of_four, whole_numbers
from patterns import assert_everything, band, everything, hubs, scattered

import jax_sparse_rocm as jsr


@pytest.mark.slow
def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = {name: x for name, x in os.environ.items() if "_proxy" not in name.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    logs, processes = [tmp_path / f"{i}.log" for i in range(2)], []
    try:
        for i, log in enumerate(logs):
            with log.open("w") as out:
                command = [sys.executable, __file__, str(port), str(i)]
                processes.append(subprocess.Popen(command, env=environment, stdout=out, stderr=out))
        codes = [process.wait(600) for process in processes]
    finally:
        for process in processes:
            process.kill()
    texts = [log.read_text() for log in logs]
    assert codes == [0, 0], "\n".join(text[-3000:] for text in texts)
    assert all("all checks passed" in text for text in texts)


def connect(port, index):
    from jaxlib import _jax

    # Gloo listens at the host's name, and JAX has no option for another address.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, index, cluster_detection_method="deactivate", coordinator_bind_address=address
    )


def check_columns(rng, mesh):
    def step(a, b):
        y, back = jax.vjp(lambda v, b: a.with_data(v) @ b, a.data, b)
        return y, back(y)

    a, b = jsr.CSR.fromdense(two_of_four(rng, 12, 16)), whole_numbers(rng, 16, 8)
    results, exchanged = run(step, put(jax.device_get(a), mesh), put(b, mesh, None, "x"))
    assert exchanged == ["all-reduce"]
    assert_same(process_allgather(results, tiled=True), step(a, b))


def check_rows(rng, mesh, m, supplied):
    if supplied == "whole":
        s = jsr.shard_rows(m, mesh, "x")
    else:
        rows = jsr.RowSharded.local_rows(m.shape[0], mesh, "x")
        assert rows.size < m.shape[0]
        s = jsr.shard_rows(sp.csr_array(m)[rows], mesh, "x", shape=m.shape)
    arrays = [x for x in jax.tree.leaves(s) if x.size > 1]  # The status words are replicated.
    assert all(is_split(x, mesh, "x") and not x.is_fully_addressable for x in arrays)
    x, y = (whole_numbers(rng, size, 3) for size in m.shape[::-1])
    args = [put(each, mesh, *["x"] * (len(each) % mesh.shape["x"] == 0)) for each in (x, y)]
    assert_everything(process_allgather(jax.jit(everything)(s, *args), tiled=True), m, x, y)
    assert_same(s.to_scipy_sparse().toarray(), m.toarray())
    return process_allgather(s.counts, tiled=True)


def main():
    connect(*map(int, sys.argv[1:]))
    rng = np.random.default_rng(0)
    auto, explicit = mesh_of("Auto", x=4), mesh_of("Explicit", x=4)
    for mesh in (auto, explicit):
        check_columns(rng, mesh)
    check_rows(rng, explicit, band(rng, 64), "own rows")
    skewed = sp.csr_array(hubs(rng, 64))
    assert np.ptp(check_rows(rng, explicit, skewed, "whole")) <= 3
    # Entries stay in the process that supplied them.
    first, second, third, fourth = check_rows(rng, auto, skewed, "own rows")
    assert abs(first - second) <= 1 and first + second == skewed[:32].nnz
    assert third == fourth
    alternating = jax.sharding.Mesh(auto.devices[[0, 2, 1, 3]], ("x",))
    check_rows(rng, alternating, sp.csr_array(scattered(rng, 90, (37, 50))), "own rows")
    check_rows(rng, mesh_of("Explicit", x=2, y=2), band(rng, 16), "own rows")
    print("all checks passed")


if __name__ == "__main__":
    main()

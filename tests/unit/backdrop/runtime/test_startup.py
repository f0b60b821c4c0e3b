import os


def test_validate_cpu_count_rejects_more_workers_than_memory_holds(
    expect_input_error, tiny_dataset, tmp_path, monkeypatch
):
    memory_values = {"SC_PHYS_PAGES": 2_000_000, "SC_PAGE_SIZE": 4000}
    real_sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: memory_values.get(name) or real_sysconf(name))
    monkeypatch.setattr(os, "cpu_count", lambda: 4)

    message = expect_input_error("sweep", "cpus=33", "--data", tiny_dataset, "--out", tmp_path)

    assert "cpus=33 would exhaust this machine's 8 GB of memory" in message
    assert "at most 32 fit" in message

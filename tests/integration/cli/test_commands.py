import pytest


@pytest.mark.usefixtures("bucket")
def test_commands_reject_missing_bucket(expect_input_error, tiny_dataset):
    for arguments in (
        ("sweep", "--data", tiny_dataset, "--out", "s3://absent/run"),
        ("sweep", "--data", tiny_dataset, "--out", "s3://absent/run", "--dry-run"),
        ("sweep", "--data", tiny_dataset, "store=s3://absent/store"),
        ("sweep", "--data", "s3://absent/shop"),
        ("report", "s3://absent/run"),
    ):
        assert "there is no bucket s3://absent" in expect_input_error(*arguments)

import pytest


@pytest.mark.parametrize(
    ("option", "expected_suffix"), [("--foo", ""), ("--dta", " (Possible options: --data)")]
)
def test_command_group_suggests_only_close_option(expect_input_error, option, expected_suffix):
    stderr = expect_input_error("sweep", option)

    assert stderr.endswith(f"No such option: {option}{expected_suffix}\n")

"""Ray's own AWS provider, run against moto's EC2 with access.yaml deployed there."""

import re

import boto3
import cfnlint.api
import pytest
from cfnlint.decode.cfn_yaml import loads
from moto import mock_aws

from tests.support.cli_runner import ROOT
from tests.support.cluster_files import AWS_CONFIG, load_cluster_config

TEMPLATE = (ROOT / "cluster" / "access.yaml").read_text()
REGION = "us-east-1"
SSH_SOURCE_CIDR = "203.0.113.7/32"


@pytest.fixture
def security_group(tmp_path, monkeypatch):
    """The security group of the deployed stack."""
    for name, value in {
        "HOME": str(tmp_path),  # Ray saves a key pair there
        "AWS_ACCESS_KEY_ID": "none",
        "AWS_SECRET_ACCESS_KEY": "none",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    with mock_aws():
        stack = boto3.resource("cloudformation").create_stack(
            StackName=load_cluster_config(AWS_CONFIG)["cluster_name"],
            TemplateBody=TEMPLATE,
            Capabilities=["CAPABILITY_NAMED_IAM"],
            Parameters=[
                {"ParameterKey": "Bucket", "ParameterValue": "my-bucket"},
                {"ParameterKey": "SshFrom", "ParameterValue": SSH_SOURCE_CIDR},
            ],
        )
        yield boto3.resource("ec2").SecurityGroup(stack.outputs[0]["OutputValue"])


def test_access_template_is_valid_cloudformation():
    assert cfnlint.api.lint(TEMPLATE, regions=[REGION]) == []


def test_access_template_rejects_wide_cidr_blocks():
    parameter = loads(TEMPLATE)["Parameters"]["SshFrom"]
    blocks = SSH_SOURCE_CIDR, "198.51.0.0/16", "0.0.0.0/0", "128.0.0.0/1", "::/0", ""
    allowed_blocks = [block for block in blocks if re.fullmatch(parameter["AllowedPattern"], block)]
    assert allowed_blocks == list(blocks[:2])
    assert "Default" not in parameter


def test_aws_config_launches_every_node_type_with_restricted_access(security_group):
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    config = AWSNodeProvider.bootstrap_config(load_cluster_config(AWS_CONFIG, [security_group.id]))
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for name, node_type in config["available_node_types"].items():
        # botocore checks each of these against the parameters of RunInstances.
        node_config = node_type["node_config"]
        (node,) = provider.create_node(node_config, {}, 1).values()
        assert [group["GroupId"] for group in node.security_groups] == [security_group.id]
        assert node.iam_instance_profile["Arn"].endswith("head" if name == "head" else "worker")
        assert node.instance_lifecycle == ("spot" if name == "gpu" else None)
        assert [volume.encrypted for volume in node.volumes.all()] == [True]
        assert node_config["MetadataOptions"]["HttpTokens"] == "required"

    security_group.reload()
    ingress_rules = {
        (rule.get("ToPort"), source.get("CidrIp") or source["GroupId"])
        for rule in security_group.ip_permissions
        for source in rule["IpRanges"] + rule["Ipv6Ranges"] + rule["UserIdGroupPairs"]
    }
    assert ingress_rules == {(22, SSH_SOURCE_CIDR), (None, security_group.id)}


def test_aws_config_declares_resources_of_instance_types(security_group):
    for name, node_type in load_cluster_config(AWS_CONFIG)["available_node_types"].items():
        (instance_type,) = security_group.meta.client.describe_instance_types(
            InstanceTypes=[node_type["node_config"]["InstanceType"]]
        )["InstanceTypes"]
        cpus = 0 if name == "head" else instance_type["VCpuInfo"]["DefaultVCpus"]
        gpus = sum(gpu["Count"] for gpu in instance_type.get("GpuInfo", {}).get("Gpus", []))
        assert {"GPU": 0} | node_type["resources"] == {"CPU": cpus, "GPU": gpus}


@pytest.mark.usefixtures("security_group")
def test_aws_config_with_placeholders_fails_before_launch():
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    with pytest.raises(AssertionError) as raised:
        AWSNodeProvider.bootstrap_config(load_cluster_config(AWS_CONFIG, []))
    assert "_get_vpc_id_of_sg" in [frame.name for frame in raised.traceback]

# Deploy as a CloudFormation stack named like the cluster, in the cluster's region:
#   aws cloudformation deploy --stack-name backdrop --template-file cluster/access.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Bucket=NAME SshFrom=ADDRESS/32
Description: Who may reach a Backdrop cluster, and what its nodes may do

Parameters:
  Bucket:
    Description: An S3 bucket of yours, for data, runs and the store
    Type: String
    AllowedPattern: '[a-z0-9][a-z0-9.-]+'
  SshFrom:
    Description: Your own addresses, as a block from /16 to /32
    Type: String
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])'
  Vpc:
    Description: A VPC with public subnets, or empty for the default one
    Type: String
    Default: ""

Conditions:
  DefaultVpc: !Equals [!Ref Vpc, ""]

Resources:
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from the owner, and anything between nodes
      VpcId: !If [DefaultVpc, !Ref AWS::NoValue, !Ref Vpc]
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"

  UseBucket:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetBucketLocation, s3:ListBucket]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
          - Effect: Allow
            Action: [s3:AbortMultipartUpload, s3:DeleteObject, s3:GetObject, s3:PutObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [!Ref UseBucket]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Sub ${AWS::StackName}-worker
      Roles: [!Ref WorkerRole]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: sts:AssumeRole, Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [!Ref UseBucket]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes]
                Resource: "*"
              - Sid: StartOnlyThisClustersNodes
                Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
                Condition:
                  StringEquals: {aws:RequestTag/ray-cluster-name: !Ref AWS::StackName}
              - Sid: WhatANodeIsMadeOf
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:*:*:image/*
                  - !Sub arn:${AWS::Partition}:ec2:*:*:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:*:*:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:*:*:security-group/${Nodes.GroupId}
                  - !Sub arn:${AWS::Partition}:ec2:*:*:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:*:*:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:*:*:volume/*
              - Sid: TagAtLaunch
                Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition:
                  StringEquals: {ec2:CreateAction: RunInstances}
              - Sid: TagAndEndOnlyThisClustersNodes
                Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:*:*:instance/*
                Condition:
                  StringEquals: {aws:ResourceTag/ray-cluster-name: !Ref AWS::StackName}
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
              - Sid: LookUpImages
                Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:*:*:parameter/aws/service/*
              - Sid: AnAccountsFirstSpotRequest
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition:
                  StringEquals: {iam:AWSServiceName: spot.amazonaws.com}
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Sub ${AWS::StackName}-head
      Roles: [!Ref HeadRole]

Outputs:
  SecurityGroup:
    Value: !GetAtt Nodes.GroupId

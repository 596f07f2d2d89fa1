"""moto on loopback with signature checks on. Prints its URL and its one access key."""

import json
import os
import threading

# The three calls that make the key are the only ones that go unchecked.
os.environ.update(INITIAL_NO_AUTH_ACTION_COUNT="3", AWS_EC2_METADATA_DISABLED="true")

import boto3
from moto.server import ThreadedMotoServer

server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
url = "http://{}:{}".format(*server.get_host_and_port())
iam = boto3.Session("none", "none", region_name="us-east-1").client("iam", endpoint_url=url)
iam.create_user(UserName="owner")
everything = {"Effect": "Allow", "Action": "*", "Resource": "*"}
policy = json.dumps({"Version": "2012-10-17", "Statement": [everything]})
iam.put_user_policy(UserName="owner", PolicyName="all", PolicyDocument=policy)
key = iam.create_access_key(UserName="owner")["AccessKey"]
print(json.dumps({"url": url, "id": key["AccessKeyId"], "key": key["SecretAccessKey"]}), flush=True)
threading.Event().wait()

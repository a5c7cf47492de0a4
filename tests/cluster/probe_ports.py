"""Runs on the launcher. Prints how each HOST:PORT argument answers a caller without a token."""

import http.client
import json
import sys

import grpc

READ_ONLY_CALLS = [
    "NodeInfoGcsService/GetAllNodeInfo",
    "NodeManagerService/GetNodeStats",
    "ObjectManagerService/Pull",
    "CoreWorkerService/GetCoreWorkerStats",
    "ReporterService/HealthCheck",
    "RayletDriver/ClusterInfo",
]


def probe_http(address):
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request("GET", "/")
        return [str(connection.getresponse().status)]
    except OSError, http.client.HTTPException:
        return []


def probe_grpc(address):
    status_codes = set()
    with grpc.insecure_channel(address) as channel:
        for call in READ_ONLY_CALLS:
            try:
                channel.unary_unary(f"/ray.rpc.{call}")(b"", timeout=60)
                status_codes.add("OK")
            except grpc.RpcError as error:
                status_codes.add(error.code().name)
    return sorted(status_codes - {"UNIMPLEMENTED"})


print(json.dumps({address: probe_http(address) or probe_grpc(address) for address in sys.argv[1:]}))

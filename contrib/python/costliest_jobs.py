"""Prints the jobs of the last week, the costliest first: costliest_jobs.py [HOST:PORT [DIR]]

DIR is a folder of credentials with the read role. Without it there is no TLS.
The messages come from the advisor by reflection, so nothing has to be generated.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

SERVICE = "perstep.v1.QueryService"


def connect(address: str, credentials: str | None = None) -> grpc.Channel:
    """The folder holds `token`, or `tls.crt` and `tls.key`, and usually `ca.crt`."""
    if credentials is None:
        return grpc.insecure_channel(address)
    files = {file.name: file.read_bytes() for file in Path(credentials).iterdir() if file.is_file()}
    tls = grpc.ssl_channel_credentials(
        files.get("ca.crt"), files.get("tls.key"), files.get("tls.crt")
    )
    if "token" in files:
        token = grpc.access_token_call_credentials(files["token"].decode("utf-8-sig").strip())
        tls = grpc.composite_channel_credentials(tls, token)
    return grpc.secure_channel(address, tls)


def pages(channel: grpc.Channel, name: str, **fields: Any) -> Iterator[Any]:
    """Calls a List method until its last page."""
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName(SERVICE).methods_by_name[name]
    request = GetMessageClass(method.input_type)
    call = channel.unary_unary(
        f"/{SERVICE}/{name}",
        request_serializer=request.SerializeToString,
        response_deserializer=GetMessageClass(method.output_type).FromString,
    )
    token = ""
    while True:
        page: Any = call(request(page_token=token, **fields), timeout=60)
        yield page
        if not (token := page.next_page_token):
            return


def figure(job: Any, field: str, form: str) -> str:
    """Python reads an absent number as 0, so ask whether it is there."""
    if not job.HasField(field):
        return "unknown"
    found = getattr(job, field)
    if not found.HasField("value"):
        return f"{form.format(found.low)} to {form.format(found.high)}"
    bases = found.DESCRIPTOR.fields_by_name["basis"].enum_type.values_by_name
    mark = "~" if found.basis == bases["BASIS_ESTIMATED"].number else ""
    return mark + form.format(found.value)


def main(address: str = "127.0.0.1:7457", credentials: str | None = None) -> None:
    with connect(address, credentials) as channel:
        for page in pages(channel, "ListJobs"):
            for job in page.jobs:
                cost = figure(job, "cost_usd", "${:,.2f}")
                used = figure(job, "real_utilization", "{:.0%}")
                mark = "  (simulated)" if job.simulated else ""
                # A job chooses its own name, so repr keeps escape codes from the terminal.
                print(f"{job.id}  cost {cost}  real utilization {used}  {job.name!r}{mark}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:3])
    except grpc.RpcError as error:
        sys.exit(f"the advisor did not answer: {error}")
    except OSError as error:
        sys.exit(f"cannot read the credentials: {error}")

"""Getting a call's reply, and saying which reply is the right one."""

from toolcell import Result, ToolcellError


def result(status, holds):
    return lambda reply: isinstance(reply, Result) and reply.status == status and holds(reply)


def error(kind, text=""):
    return lambda reply: isinstance(reply, kind) and text in str(reply)


async def reply_to(pending):
    try:
        return await pending
    except ToolcellError as failure:
        return failure

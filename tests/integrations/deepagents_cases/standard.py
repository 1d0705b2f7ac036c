"""LangChain's standard suite, as it is. test_deepagents.py runs this beside deepagents."""

import os
import uuid

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from toolcell import Client
from toolcell.deepagents import ToolcellSandbox


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Client(os.environ["ADDRESS"], token=os.environ.get("TOKEN")) as client:
            sandbox = ToolcellSandbox(client, uuid.uuid4().hex)
            yield sandbox
            sandbox.session.delete()

"""The public DatabaseService."""

from dataclasses import dataclass
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict, SerializeToJsonError
from google.protobuf.message import Message

from stockade_gateway.core.principal import Principal, Scope
from stockade_gateway.databases.grants import Grants
from stockade_gateway.databases.lifecycle import Databases
from stockade_gateway.databases.requests import Clone, Database, NewDatabase, NewGrant
from stockade_gateway.rpc.authentication import Callers
from stockade_protos.gateway.v1 import database_pb2 as pb
from stockade_protos.gateway.v1.database_pb2_grpc import DatabaseServiceServicer
from stockade_services.errors import InvalidArgument
from stockade_services.serving import Context


@dataclass
class DatabaseServicer(DatabaseServiceServicer):
    _callers: Callers
    _databases: Databases
    _grants: Grants

    async def CreateDatabase(
        self, request: pb.CreateDatabaseRequest, context: Context
    ) -> pb.CreateDatabaseResponse:
        made = await self._databases.create(await self._user(context), NewDatabase.parse(**_given(request)))
        return pb.CreateDatabaseResponse(database=_message(made))

    async def CloneDatabase(
        self, request: pb.CloneDatabaseRequest, context: Context
    ) -> pb.CloneDatabaseResponse:
        made = await self._databases.clone(
            await self._user(context), request.id, Clone.parse(**_given(request))
        )
        return pb.CloneDatabaseResponse(database=_message(made))

    async def GetDatabase(self, request: pb.GetDatabaseRequest, context: Context) -> pb.GetDatabaseResponse:
        return pb.GetDatabaseResponse(
            database=_message(await self._databases.get(await self._user(context), request.id))
        )

    async def ListDatabases(
        self, request: pb.ListDatabasesRequest, context: Context
    ) -> pb.ListDatabasesResponse:
        return pb.ListDatabasesResponse(
            databases=map(_message, await self._databases.find(await self._user(context)))
        )

    async def ResetDatabaseCredentials(
        self, request: pb.ResetDatabaseCredentialsRequest, context: Context
    ) -> pb.ResetDatabaseCredentialsResponse:
        database = await self._databases.reset_credentials(await self._user(context), request.id)
        return pb.ResetDatabaseCredentialsResponse(database=_message(database))

    async def FailOverDatabase(
        self, request: pb.FailOverDatabaseRequest, context: Context
    ) -> pb.FailOverDatabaseResponse:
        database = await self._databases.fail_over(await self._user(context), request.id)
        return pb.FailOverDatabaseResponse(database=_message(database))

    async def GrantDatabase(
        self, request: pb.GrantDatabaseRequest, context: Context
    ) -> pb.GrantDatabaseResponse:
        grant = await self._grants.give(
            await self._user(context), request.id, NewGrant.parse(**_given(request))
        )
        return pb.GrantDatabaseResponse(connection_url=grant.connection_url or "")

    async def RevokeDatabaseGrant(
        self, request: pb.RevokeDatabaseGrantRequest, context: Context
    ) -> pb.RevokeDatabaseGrantResponse:
        await self._grants.revoke(await self._user(context), request.id, request.grantee_id)
        return pb.RevokeDatabaseGrantResponse()

    async def DeleteDatabase(
        self, request: pb.DeleteDatabaseRequest, context: Context
    ) -> pb.DeleteDatabaseResponse:
        return pb.DeleteDatabaseResponse(
            deletion_id=await self._databases.delete(await self._user(context), request.id)
        )

    async def _user(self, context: Context) -> Principal:
        return await self._callers.require(context, Scope.SANDBOXES)


def _given(request: Message) -> dict[str, Any]:
    """The fields that are set, but for the database's id."""
    try:
        fields = MessageToDict(request, preserving_proto_field_name=True)
    except (ValueError, SerializeToJsonError):
        raise InvalidArgument("target_time is not a valid time.") from None
    return {name: value for name, value in fields.items() if name != "id"}


def _message(database: Database) -> pb.Database:
    return ParseDict(database.model_dump(mode="json"), pb.Database())

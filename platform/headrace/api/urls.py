"""Everything under /v1."""

from django.http import HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.views import SpectacularJSONAPIView

from headrace.api import (
    accounts,
    connections,
    destinations,
    history,
    operations,
    schemas,
    services,
    tasks,
    uploads,
)
from headrace.api.endpoint import Endpoint

_CONNECTION = "connections/<str:connection_id>"
_TABLE = f"{_CONNECTION}/schemas/<str:schema>/tables/<str:table>"

ENDPOINTS: dict[str, type[Endpoint]] = {
    "groups": destinations.Groups,
    "groups/<str:group_id>": destinations.OneGroup,
    "groups/<str:group_id>/connections": connections.GroupConnections,
    "destinations": destinations.Destinations,
    "destinations/<str:destination_id>": destinations.OneDestination,
    "destinations/<str:destination_id>/test": destinations.DestinationTest,
    "connections": connections.Connections,
    _CONNECTION: connections.OneConnection,
    f"{_CONNECTION}/test": connections.ConnectionTest,
    f"{_CONNECTION}/sync": connections.StartSync,
    f"{_CONNECTION}/force": connections.ForceSync,
    f"{_CONNECTION}/cancel": connections.CancelSync,
    f"{_CONNECTION}/resync": connections.Resync,
    f"{_CONNECTION}/syncs": history.Syncs,
    f"{_CONNECTION}/discover": history.Discover,
    f"{_CONNECTION}/rows": history.Rows,
    f"{_CONNECTION}/uploads": uploads.Uploads,
    f"{_CONNECTION}/uploads/<str:file>": uploads.OneUpload,
    f"{_CONNECTION}/verify": tasks.Verify,
    f"{_CONNECTION}/dry-run": tasks.DryRun,
    f"{_CONNECTION}/undo": tasks.Undo,
    f"{_CONNECTION}/erase": tasks.Erase,
    f"{_CONNECTION}/tasks": tasks.Tasks,
    f"{_CONNECTION}/schemas": schemas.Schemas,
    f"{_CONNECTION}/schemas/reload": schemas.ReloadSchemas,
    f"{_CONNECTION}/schemas/tables/resync": connections.ResyncTables,
    f"{_CONNECTION}/schemas/<str:schema>": schemas.OneSchema,
    _TABLE: schemas.OneTable,
    f"{_TABLE}/resync": connections.ResyncTable,
    f"{_TABLE}/columns": schemas.TableColumns,
    f"{_TABLE}/columns/<str:column>": schemas.OneColumn,
    "metadata/connector-types": services.ConnectorTypes,
    "metadata/connector-types/<path:service>": services.OneConnectorType,
    "metadata/connectors/<str:connection_id>/tables": schemas.TableLineages,
    "metadata/connectors/<str:connection_id>/columns": schemas.ColumnLineages,
    "syncs/<int:sync_id>": history.OneSync,
    "syncs/<int:sync_id>/logs": history.Logs,
    "tasks/<int:task_id>": tasks.OneTask,
    "status": history.Statuses,
    "apply": history.Apply,
    "export": history.Export,
    "checks/<str:name>": history.Checks,
    "users": accounts.Users,
    "users/<int:user_id>": accounts.OneUser,
    "users/<int:user_id>/invitation": accounts.Invitation,
    "api-keys": accounts.Keys,
    "api-keys/<str:key>": accounts.OneKey,
    "audit": accounts.Audit,
    "alert-channels": operations.Channels,
    "alert-channels/<str:channel>": operations.OneChannel,
    "alert-channels/<str:channel>/test": operations.ChannelTest,
    "alerts": operations.Alerts,
    "backup": operations.Backup,
    "restore": operations.Restore,
    "secret-keys/rotate": operations.RotateKeys,
    "secret-keys/retire": operations.RetireKeys,
}


@csrf_exempt
def unknown(request: HttpRequest) -> JsonResponse:
    answer = {"code": "NotFound", "message": "There is no such endpoint. They are in /v1/docs."}
    return JsonResponse(answer, status=404)


urlpatterns = [
    *(path(route, endpoint.as_view()) for route, endpoint in ENDPOINTS.items()),
    path("openapi.json", SpectacularJSONAPIView.as_view()),
]

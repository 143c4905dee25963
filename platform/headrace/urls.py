"""What the web process serves."""

from django.urls import include, path

from headrace.api import monitoring

urlpatterns = [
    path("", include("headrace_frontend.urls")),
    path("v1/", include("headrace.api.urls")),
    path("health", monitoring.health_view),
    path("metrics", monitoring.Metrics.as_view()),
]

"""Where the pages are."""

from django.urls import path

from headrace_frontend import views

urlpatterns = [
    path("", views.home),
    path("join/<str:token>", views.join),
    path("login", views.login),
    path("logout", views.logout),
    path("v1/docs", views.api_reference),
]

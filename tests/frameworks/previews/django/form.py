"""One form, behind Django's own check against forged requests. It is also its own settings."""

import os

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseRedirect
from django.middleware.csrf import get_token
from django.urls import path

SECRET_KEY = "for a test"
ROOT_URLCONF = "form"
ALLOWED_HOSTS = [".localhost"]
MIDDLEWARE = ["django.middleware.security.SecurityMiddleware", "django.middleware.csrf.CsrfViewMiddleware"]
USE_X_FORWARDED_HOST = True
USE_I18N = False
WSGI_APPLICATION = "form.application"
saved = ["empty"]


def page(request):
    if request.method == "POST":
        saved.append(f"saved by {request.scheme}")
        return HttpResponseRedirect(request.build_absolute_uri("/"))
    token = f'<input type="hidden" name="csrfmiddlewaretoken" value="{get_token(request)}">'
    return HttpResponse(f'<h1>{saved[-1]}</h1><form method="post">{token}<button>Save</button></form>')


urlpatterns = [path("", page)]
os.environ["DJANGO_SETTINGS_MODULE"] = "form"
application = get_wsgi_application()

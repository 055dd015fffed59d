import gc
import os
import sys

from django.core.wsgi import get_wsgi_application
from django.urls import reverse

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")
application = get_wsgi_application()

# Load every view now, and keep all that code out of the collector's way: a full pass over it costs a tenth of a second.
reverse("home")
gc.freeze()
gc.set_threshold(20_000)
# After each of its queries, a quick request waits this long for a thread that is drawing a page.
sys.setswitchinterval(0.001)

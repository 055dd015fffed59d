from django import template

from planning.significance import roughly

register = template.Library()
register.filter("roughly", roughly)

from django import template

from planning.chance import roughly

register = template.Library()
register.filter("roughly", roughly)

@node "%~dp0..\..\..\dist\warren.js" %*
